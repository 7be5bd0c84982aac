package object

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/warning"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func (s *Store) damaged(key kv.Key) error {
	s.DB.ReportDamage(key)
	return &kv.DamageError{Key: key}
}

// wellFormed is all that can be asked of a value that has no checksum. What is still encrypted passes.
func (v Value) wellFormed() bool {
	if bytes.HasPrefix(v.Data, []byte("k8s:enc:")) {
		return true
	}
	if v.Encoding == JSON {
		return jsontext.Value(v.Data).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	}
	for rest := v.Data; len(rest) > 0; {
		_, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			return false
		}
		rest = rest[length:]
	}
	return true
}

func readError(message string) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Reason: metav1.StatusReasonStoreReadError, Message: message,
	}}
}

// maxNamed bounds the damaged objects that one answer names.
const maxNamed = 20

// damageError names objects of the request's own resource, unless a filter might have hidden them.
func (t *Target) damageError(keys ...kv.Key) error {
	if t == nil || t.Visible != nil {
		return APIError(&kv.DamageError{})
	}
	names := make([]string, 0, maxNamed+1)
	for _, key := range keys[:min(len(keys), maxNamed)] {
		ref := RefOf(key)
		name := ref.String()
		if t.Cluster == logicalcluster.Wildcard {
			name += " in the workspace " + string(ref.Cluster)
		}
		names = append(names, name)
	}
	if len(keys) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(keys)-maxNamed))
	}
	return readError("damaged in the store: " + strings.Join(names, ", ") +
		"; an administrator of the server can delete a damaged object, or restore a backup")
}

// nameDamage names the object at key in an error that says it is damaged. Other errors stay as they are.
func nameDamage(ctx context.Context, key kv.Key, err error) error {
	if damage, ok := errors.AsType[*kv.DamageError](err); ok && damage.Key == key {
		return TargetFrom(ctx).damageError(key)
	}
	return err
}

// noteDamage has the list go on, so that it can name all such objects. One that its field selector leaves out is no concern of its.
func (l *listing) noteDamage(key kv.Key) {
	ref := RefOf(key)
	known := fields.Set{"metadata.name": ref.Name, "metadata.namespace": ref.Namespace}
	if l.predicate.Field != nil {
		for _, term := range l.predicate.Field.Requirements() {
			if known.Has(term.Field) && (known[term.Field] == term.Value) == (term.Operator == "!=") {
				return
			}
		}
	}
	l.damaged = append(l.damaged, key)
}

// reportDamage fails a list, since a controller would take a missing object for a deleted one. A person gets the rest, and a warning.
func (l *listing) reportDamage(ctx context.Context, target *Target) error {
	if len(l.damaged) == 0 {
		return nil
	}
	err := target.damageError(l.damaged...)
	if target.ForDisplay {
		warning.AddWarning(ctx, "", "the list is incomplete: "+err.Error())
		return nil
	}
	return err
}
