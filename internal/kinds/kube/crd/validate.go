package crd

import (
	"context"
	"crypto/sha256"
	"encoding/json"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/lru"

	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/printercolumns"
)

// validator remembers the hashes of the last new definitions that were valid.
// Many tenants install the same ones, and validation compiles all their rules.
type validator struct{ valid *lru.Cache }

func newValidator() validator { return validator{lru.New(4096)} }

func (v validator) validate(ctx context.Context, next, old *definition) field.ErrorList {
	if old != nil {
		return customresource.Validate(ctx, next, old)
	}
	path := field.NewPath("metadata")
	key, err := validationKey(next)
	if err != nil {
		return customresource.Validate(ctx, next, nil) // which reports that
	}
	_, known := v.valid.Get(key)
	if known && len(apivalidation.ValidateObjectMeta(&next.ObjectMeta, false, apivalidation.NameIsDNSSubdomain, path)) == 0 {
		return printercolumns.Validate(ctx, next, nil)
	}
	errs := customresource.Validate(ctx, next, nil)
	if len(errs) == 0 {
		v.valid.Add(key, nil)
	}
	return errs
}

// validationKey covers all that Kubernetes asks of a CRD beyond what it asks of any metadata.
func validationKey(crd *definition) ([sha256.Size]byte, error) {
	const approval = apiextensionsv1.KubeAPIApprovedAnnotation
	checked := *crd
	checked.ObjectMeta = metav1.ObjectMeta{
		Name: crd.Name, GenerateName: crd.GenerateName, Annotations: map[string]string{approval: crd.Annotations[approval]},
	}
	text, err := json.Marshal(&checked)
	return sha256.Sum256(text), err
}
