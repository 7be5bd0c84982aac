package apiserver

import (
	"net/http"
	"runtime"
)

// withGrownStack enlarges the goroutine's stack once, while it is shallow. The handlers are deep,
// and the runtime would otherwise copy it several times on the way down: a seventh of a get's CPU.
func withGrownStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodGet {
			growStack()
		} else {
			growStackForWrite()
		}
		next.ServeHTTP(w, req)
	})
}

//go:noinline
func growStack() {
	var frame [12 << 10]byte
	runtime.KeepAlive(&frame)
}

//go:noinline
func growStackForWrite() {
	var frame [24 << 10]byte
	runtime.KeepAlive(&frame)
}
