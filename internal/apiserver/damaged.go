package apiserver

import (
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// withDamagedDeletion lets an administrator of the server delete an object that the upstream handler could not read.
func (h *handler) withDamagedDeletion(ref object.Ref, upstream http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		ctx, objects := req.Context(), h.Clusters.Store.Objects()
		if !accounting.From(ctx).Reserve || scopeOf(ctx) != nil {
			upstream(w, req)
			return
		}
		damaged, err := gc.IsDamaged(h.DB.Read(ctx), objects, ref.Key())
		if err != nil || !damaged {
			upstream(w, req) // which meets the same error
			return
		}
		options, err := deleteOptions(req)
		if err == nil && len(options.DryRun) == 0 {
			_, err = gc.DeleteDamaged(ctx, objects, ref.Key())
		}
		if err != nil {
			fail(w, req, err)
			return
		}
		status := &metav1.Status{
			Status: metav1.StatusSuccess, Code: http.StatusOK,
			Details: &metav1.StatusDetails{Name: ref.Name, Group: ref.Resource.Group, Kind: ref.Resource.Name},
		}
		responsewriters.WriteObjectNegotiated(codecs, negotiation.DefaultEndpointRestrictions,
			metav1.Unversioned, w, req, http.StatusOK, status, false)
	}
}

// deleteOptions come from the body, or else from the query.
func deleteOptions(req *http.Request) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{DryRun: req.URL.Query()["dryRun"]}
	body, err := io.ReadAll(req.Body)
	if err != nil || len(body) == 0 {
		return options, err
	}
	kind := metav1.SchemeGroupVersion.WithKind("DeleteOptions")
	if _, _, err := metascheme.Codecs.UniversalDeserializer().Decode(body, &kind, options); err != nil {
		return nil, apierrors.NewBadRequest("cannot read the options: " + err.Error())
	}
	return options, nil
}
