package server

import (
	"net/http"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/policy/sessions"
)

// Console makes the web console's handler. The command line passes it in, so that programs which embed a server do not link its
// client libraries. rootCA returns what a kubeconfig should trust.
type Console func(api http.Handler, store *sessions.Store, rootCA func() []byte) http.Handler

// with returns nil for nil.
func (c Console) with(store *sessions.Store, own *credentials) apiserver.Console {
	if c == nil {
		return nil
	}
	return func(api http.Handler) http.Handler { return c(api, store, own.certificate.rootCA) }
}

// installSessions has the root shard keep the sessions of all members.
func (a *assembly) installSessions() *sessions.Store {
	var keeper *sessions.Keeper
	if a.peers.IsRoot() {
		keeper = sessions.NewKeeper(a.objects.DB, a.clusters, a.peers)
		a.duties = append(a.duties, keeper.Sweep)
	}
	return sessions.NewStore(a.peers, keeper)
}
