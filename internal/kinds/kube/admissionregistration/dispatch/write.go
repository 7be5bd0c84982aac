package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// write is one phase of one request.
type write struct {
	admission.Attributes
	plugin     *Plugin
	ctx        context.Context
	reader     *kv.Reader
	interfaces admission.ObjectInterfaces
	entry      *catalog.Entry
	// cluster is where the object lies, and owner whose configuration holds: for a bound resource the provider's, and then the consumer's.
	cluster, owner logicalcluster.ID
	// byProvider is set for a provider's write of its own resource, through its virtual workspace.
	byProvider bool
	// failure is a look-up that failed. The dispatchers would blame the
	// configuration for it, and under failurePolicy Ignore let the write pass.
	failure error
}

func (p *Plugin) newWrite(request *admissionchain.Write) *write {
	entry, cluster := request.Entry, request.Target.Cluster
	return &write{
		Attributes: request.Attributes, plugin: p, ctx: request.Context(), reader: request.Reader, interfaces: request.Interfaces,
		entry: entry, cluster: cluster, owner: cmp.Or(entry.Provider, cluster),
		byProvider: request.Virtual != nil && request.Virtual.ByProvider,
	}
}

// ofProvider reports whether the configuration is another tenant's.
func (w *write) ofProvider() bool { return w.owner != w.cluster }

func (w *write) fail(err error) error {
	w.failure = cmp.Or(w.failure, err)
	return err
}

// plan is all that a workspace without configuration pays: one cached look-up for each source.
func (w *write) plan(sources ...source) (steps []step, err error) {
	if w.exemptResource() {
		return nil, nil
	}
	for _, source := range sources {
		next, err := source(w)
		if err != nil {
			return nil, err
		}
		if next != nil {
			steps = append(steps, next)
		}
	}
	if len(steps) == 0 {
		return nil, nil
	}
	if exempt, err := w.helpsWorkspaceGo(); err != nil || exempt {
		return nil, err
	}
	return steps, nil
}

func (w *write) run(steps []step) error {
	for _, run := range steps {
		err := run()
		if w.failure != nil {
			return w.failure
		}
		if err != nil {
			return w.conceal(err)
		}
	}
	return nil
}

// conceal keeps the address of a provider's webhook, which the cause of a failed call quotes, from its consumers.
func (w *write) conceal(err error) error {
	const failedCall = `Internal error occurred: failed calling webhook "`
	rest, failed := strings.CutPrefix(err.Error(), failedCall)
	if !failed || !w.ofProvider() {
		return err
	}
	audit.AddAuditAnnotation(w.ctx, "admission.kcp.io/provider-webhook-error", err.Error())
	name, _, _ := strings.Cut(rest, `"`)
	return apierrors.NewInternalError(fmt.Errorf("failed calling webhook %q of the API's provider; the server's log has the cause", name))
}
