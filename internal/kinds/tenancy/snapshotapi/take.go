package snapshotapi

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// source is a resource of which the workspace has objects, in the version in which they are saved.
type source struct {
	*catalog.Entry
	kind    schema.GroupVersionKind
	storage *object.Storage
}

// take does not keep its revision from being compacted, or any tenant could fill the store by reading slowly.
func (a *API) take(w http.ResponseWriter, call apiserver.Call) error {
	ctx := call.Context()
	if err := accounting.From(ctx).Memory.Hold(ctx, 4*kv.PageBytes); err != nil {
		return err
	}
	view, err := a.deps.Transfers.View(call.Reader, call.Cluster, 0)
	if err != nil {
		return err
	}
	lc, err := a.deps.Clusters.Store.Decode(ctx, view.Cluster)
	switch {
	case err != nil:
		return err
	case lc == nil || !a.deps.Placement.Owns(view.ID):
		return &kv.MovingError{Cluster: string(view.ID)}
	case object.Terminating(lc):
		return apierrors.NewConflict(directory.Resource.GroupResource(), lc.Name, errors.New("the workspace is being deleted"))
	}
	header := &snapshotv1alpha1.Header{
		ID: string(view.ID), Path: cmp.Or(lc.Annotations[core.PathAnnotation], string(view.ID)),
		Type: lc.Annotations[workspace.TypeAnnotation], Revision: view.Revision,
	}
	sources, errSources := a.sourcesOf(call, view)
	header.Objects, err = view.Count()
	if err := cmp.Or(errSources, err); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	out := &lines{Writer: bufio.NewWriterSize(w, 64<<10)}
	err = out.mark(snapshotv1alpha1.Mark{Header: header})
	for i := 0; err == nil && i < len(sources); i++ {
		err = a.writeAll(ctx, out, view, sources[i])
	}
	if err := cmp.Or(out.mark(endOf(out.objects, err)), out.Flush()); err != nil {
		klog.V(2).InfoS("A snapshot's client has left", "cluster", view.ID, "err", err)
	}
	return nil
}

func endOf(objects int64, failure error) snapshotv1alpha1.Mark {
	if failure == nil {
		return snapshotv1alpha1.Mark{End: &objects}
	}
	if errors.Is(failure, kv.ErrCompacted) {
		failure = apierrors.NewResourceExpired("the snapshot has been read so slowly that its revision has been compacted")
	}
	return snapshotv1alpha1.Mark{Failure: responsewriters.ErrorToAPIStatus(object.APIError(failure))}
}

// sourcesOf refuses unless the caller may list them all.
func (a *API) sourcesOf(call apiserver.Call, view *transfer.View) (sources []source, _ error) {
	for _, resource := range append([]object.Resource{directory.Resource}, view.Resources...) {
		name := resource.GroupResource()
		if !snapshotv1alpha1.Saves(name) {
			continue
		}
		entry, err := a.deps.Catalog.Lookup(call.Reader, view.ID, name)
		if err != nil || entry == nil || entry.Resource != resource {
			return nil, cmp.Or(err, errChanged(name))
		}
		if len(entry.Versions) == 0 {
			return nil, apierrors.NewConflict(name, "", errors.New("it has objects, but no served version in which to save them"))
		}
		version := cmp.Or(entry.Version(entry.StorageVersion), &entry.Versions[0]).Name
		if err := a.require(call, entry, authorizer.AttributesRecord{Verb: "list", APIVersion: version}); err != nil {
			return nil, err
		}
		endpoint, err := endpointOf(call.Reader, entry, version, "")
		if err != nil {
			return nil, err
		}
		sources = append(sources, source{entry, endpoint.Scope.Kind, storageOf(endpoint)})
	}
	return sources, nil
}

func (a *API) writeAll(ctx context.Context, out *lines, view *transfer.View, from source) error {
	if err := out.mark(snapshotv1alpha1.Mark{Resource: &metav1.GroupResource{Group: from.Group, Resource: from.Names.Plural}}); err != nil {
		return err
	}
	for entry, err := range view.Scan(from.Resource) {
		if err != nil {
			return err
		}
		stored, err := a.deps.Objects.Open(ctx, entry)
		if err != nil {
			return err
		}
		text, err := from.storage.JSON(stored, from.kind)
		if err != nil {
			return err
		}
		out.objects++
		if err := out.line(text); err != nil {
			return err
		}
	}
	return nil
}

type lines struct {
	*bufio.Writer
	objects int64
}

func (l *lines) line(text []byte) error {
	_, err := l.Write(text)
	return cmp.Or(err, l.WriteByte('\n'))
}

func (l *lines) mark(mark snapshotv1alpha1.Mark) error {
	text, err := json.Marshal(mark)
	return cmp.Or(err, l.WriteByte(snapshotv1alpha1.MarkPrefix), l.line(text))
}
