// Package console is the web console. Its pages are made on the server, by an ordinary client of the API that has the signed-in
// user's credential and sends its requests through the server's own filter chain. It has no rights, and reads no store.
//
// Start with Routes in console.go. visit.go is what each page is given, session.go how a browser becomes a user, and
// templates and static are what the browser gets.
package console

import (
	"net/http"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/app/console/form"
	"github.com/coppice-dev/coppice/internal/policy/sessions"
)

const (
	base = apiserver.ConsolePath
	// maxFormBytes has room for an object as it was, as it is, and as it is typed.
	maxFormBytes = 8 * form.MaxBytes
	// policy allows the console's own files, and nothing inline.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// Route is one kind of request to the console.
type Route struct {
	// Method and Path are as for an http.ServeMux. The path follows /console.
	Method, Path string
	// Public routes need no session.
	Public bool
	serve  func(*visit) error
}

// Routes lists all that the console answers.
func Routes() []Route {
	const (
		get, post = http.MethodGet, http.MethodPost
		ws        = "/ws/{workspace}"
		kind      = ws + "/kinds/{resource}"
		object    = kind + "/{namespace}/{name}"
	)
	routes := []Route{
		{get, "/static/{file}", true, (*visit).serveFile},
		{get, "/sign-in", true, (*visit).showSignIn},
		{get, "/login", true, (*visit).beginLogin},
		{get, "/callback", true, (*visit).finishLogin},
		{post, linksPath, true, (*visit).makeLink},
		{get, "/enter", true, (*visit).openLink},
		{post, "/enter", true, (*visit).useLink},
		{post, "/sign-out", true, (*visit).signOut},

		{get, "/{$}", false, (*visit).showTree},
		{post, "/home", false, (*visit).openHome},
		{get, "/platform", false, (*visit).showPlatform},
		{get, "/platform/tenants", false, (*visit).showTenants},
		{get, ws, false, (*visit).showWorkspace},
		{get, ws + "/access", false, (*visit).showAccess},
		{get, ws + "/catalog", false, (*visit).showCatalog},
		{get, ws + "/exports", false, (*visit).showExports},
		{get, ws + "/exports/{name}", false, (*visit).showExport},
		{get, ws + "/kinds", false, (*visit).showKinds},
		{get, kind, false, (*visit).showTable},
		{get, kind + changesPath, false, (*visit).awaitChange},
		{get, object, false, (*visit).showObject},
	}
	// Each of these shows a form, and acts on it when it is sent.
	for path, serve := range map[string]func(*visit) error{
		ws + "/new":             (*visit).createWorkspace,
		ws + "/delete":          (*visit).deleteWorkspace,
		ws + "/clone":           (*visit).cloneWorkspace,
		ws + "/deleted":         (*visit).undeleteWorkspace,
		ws + "/kubeconfig":      (*visit).issueKubeconfig,
		ws + "/bind":            (*visit).bind,
		ws + "/bindings/{name}": (*visit).answerClaims,
		kind + "/new":           (*visit).editObject,
		object + "/edit":        (*visit).editObject,
		object + "/delete":      (*visit).deleteObject,
	} {
		routes = append(routes, Route{get, path, false, serve}, Route{post, path, false, serve})
	}
	return routes
}

type console struct {
	api      http.Handler
	sessions *sessions.Store
	rootCA   func() []byte
	turns    turns
	renewals singleflight.Group
	clones   *semaphore.Weighted
}

// New is a server.Console.
func New(api http.Handler, store *sessions.Store, rootCA func() []byte) http.Handler {
	c, mux := &console{api: api, sessions: store, rootCA: rootCA, clones: semaphore.NewWeighted(clonesAtOnce)}, http.NewServeMux()
	notFound := func(*visit) error { return refusal(http.StatusNotFound, "The console has no page at this address.") }
	for _, route := range append(Routes(), Route{http.MethodGet, "/", false, notFound}) {
		mux.HandleFunc(route.Method+" "+base+route.Path, func(w http.ResponseWriter, req *http.Request) {
			v := &visit{console: c, w: w, req: req, ctx: req.Context()}
			if err := v.serve(route); err != nil {
				v.showError(err)
			}
		})
	}
	protected := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
			"Referrer-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		req.Body = http.MaxBytesReader(w, req.Body, maxFormBytes)
		protected.ServeHTTP(w, req)
	})
}
