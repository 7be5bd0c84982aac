package apiserver

import "net/http"

// ConsolePath is where a browser finds the console, without a workspace's prefix.
const ConsolePath = "/console"

// Console returns the handler of all below ConsolePath, given the server's whole handler. It decides for itself who is
// signed in, and gets at data only through api, with that user's credential and a new context.
type Console func(api http.Handler) http.Handler

// withConsole comes before authentication, which knows no cookie. *whole must be set before the first request.
func withConsole(console Console, whole *http.Handler) filter {
	return func(next http.Handler) http.Handler {
		if console == nil {
			return next
		}
		pages := console(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { (*whole).ServeHTTP(w, req) }))
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			state := stateOf(req.Context())
			if state.address.path != "" || !isBelow(state.address.rest, ConsolePath) {
				next.ServeHTTP(w, req)
				return
			}
			if state.measurement != nil {
				state.measurement.uncounted.Store(true) // the requests that a page makes are counted
			}
			pages.ServeHTTP(w, req)
		})
	}
}
