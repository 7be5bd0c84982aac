package members

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/authority"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// newAuthoritiesAnnotation, if "true", lets a RootShard that has run get new authorities for those that are missing.
const newAuthoritiesAnnotation = "operator.kcp.io/new-authorities"

func wantsNewAuthorities(root *v1alpha1.RootShard) bool {
	return root.Annotations[newAuthoritiesAnnotation] == "true"
}

// refuseLost is asked before an authority is made. A new one would void every join file or kubeconfig that the former has signed.
func refuseLost(ctx context.Context, c client.Client, root *v1alpha1.RootShard, name string) error {
	if wantsNewAuthorities(root) {
		return nil
	}
	if name == root.Name+v1alpha1.ServingCASuffix {
		var trusted corev1.Secret
		err := c.Get(ctx, client.ObjectKey{Namespace: root.Namespace, Name: root.Name + v1alpha1.ServerCASuffix}, &trusted)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if chain, err := cert.ParseCertsPEM(trusted.Data[corev1.TLSCertKey]); err == nil && chain[0].Subject.CommonName != name {
			return nil // the spec has given up an authority of the user's
		}
	}
	trace, err := traceOfRun(ctx, c, root)
	if err != nil || trace == "" {
		return err
	}
	return fault.Problemf("AuthorityLost", "the Secret %s is gone, but the installation has run before, as the %s shows: put it back. "+
		"To have a new authority made, which voids all that the former has signed, annotate the RootShard with %s=true",
		name, trace, newAuthoritiesAnnotation)
}

// traceOfRun names something that is made only after the authorities, or returns "".
func traceOfRun(ctx context.Context, c client.Client, root *v1alpha1.RootShard) (string, error) {
	m := describe(root)
	for _, trace := range []struct {
		kind, name string
		obj        client.Object
	}{
		{"workload", m.name, m.emptyWorkload()},
		{"PersistentVolumeClaim", dataVolume + "-" + m.name + "-0", &corev1.PersistentVolumeClaim{}},
	} {
		if err := c.Get(ctx, client.ObjectKey{Namespace: root.Namespace, Name: trace.name}, trace.obj); !apierrors.IsNotFound(err) {
			return trace.kind + " " + trace.name, err
		}
	}
	var secrets metav1.PartialObjectMetadataList
	secrets.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := c.List(ctx, &secrets, client.InNamespace(root.Namespace),
		client.MatchingLabels{authority.RootShardLabel: root.Name}); err != nil {
		return "", err
	}
	authorities := []string{root.Name + v1alpha1.ServingCASuffix, root.Name + v1alpha1.MemberCASuffix, root.Name + v1alpha1.ClientCASuffix}
	for _, secret := range secrets.Items {
		if !slices.Contains(authorities, secret.Name) {
			return "Secret " + secret.Name, nil
		}
	}
	return "", nil
}
