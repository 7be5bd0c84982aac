package apiserver

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func isBackupPath(path string) bool { return strings.TrimSuffix(path, "/") == backup.Path }

func asksForBackup(ctx context.Context) bool {
	parsed := addressOf(ctx)
	return parsed.path == "" && isBackupPath(parsed.rest)
}

// admitBackup comes before the authorizers, so that no webhook or open path can give away every tenant's data.
func (h *handler) admitBackup(ctx context.Context, attributes authorizer.Attributes) error {
	switch who := attributes.GetUser(); {
	case addressOf(ctx).member != nil:
		return Refuse(attributes, "a backup does not pass through a front proxy: ask each shard at its own address, "+
			"with the admin.kubeconfig in its root directory")
	case !userinfo.In(who, userinfo.Masters) || len(who.GetExtra()[userinfo.ScopesExtra]) > 0:
		return Refuse(attributes, "reading a whole shard takes a member of "+userinfo.Masters+
			" without scopes: use --context shard-base with the shard's own admin.kubeconfig")
	}
	return h.authorize(ctx, attributes)
}

// membersBackupPath is where the root shard, and no other member, reads a shard's backup.
const membersBackupPath = rpc.Path + backup.Path

func (h *handler) serveBackup(w http.ResponseWriter, req *http.Request) {
	switch shard := req.URL.Query().Get(backup.ShardParameter); {
	case shard == "" || shard == h.Peers.Self.Name:
		h.serveOwnBackup(w, req)
	case !h.Peers.IsRoot():
		fail(w, req, apierrors.NewBadRequest("only the root shard serves the backups of other shards: use its admin.kubeconfig"))
	case !slices.Contains(h.Peers.MemberList().Present(), shard):
		fail(w, req, statusError(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf("no shard named %.100q has joined", shard)))
	default:
		if err := h.relayBackup(w, req, shard); err != nil {
			fail(w, req, err)
		}
	}
}

// relayBackup has written nothing if it returns an error.
func (h *handler) relayBackup(w http.ResponseWriter, req *http.Request, shard string) error {
	call, err := http.NewRequestWithContext(req.Context(), http.MethodPost, membersBackupPath, nil)
	if err != nil {
		return err
	}
	call.Header.Set(auditapi.HeaderAuditID, audit.GetAuditIDTruncated(req.Context()))
	answer, err := h.Peers.Send(shard, call)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Body.Close() }() // it was only read
	if answer.StatusCode != http.StatusOK {
		return rpc.Outage(shard, rpc.Failure(answer))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if req.Method == http.MethodHead {
		return nil
	}
	if _, err := io.Copy(w, answer.Body); err != nil {
		klog.ErrorS(err, "A backup broke off", "shard", shard) // its reader can tell
	}
	return nil
}

func (h *handler) serveOwnBackup(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	if req.Method == http.MethodHead {
		return
	}
	begun := false
	err := h.DB.Dump(req.Context(), func(dump kv.Dump) error {
		begun, dump.Taken, dump.Keyring = true, time.Now(), h.Keyring
		return backup.Write(w, dump)
	})
	switch {
	case err != nil && begun:
		klog.ErrorS(err, "A backup broke off") // its reader can tell
	case err != nil:
		fail(w, req, err)
	}
}
