package workloads

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	// providerAnnotation pins the id of a Placement's location workspace.
	providerAnnotation = admissionchain.ClosedDomain + "/location-cluster"
	// usableAnnotation has the Locations that whoever last wrote the location selectors could use: their names, or allLocations.
	usableAnnotation = admissionchain.ClosedDomain + "/usable-locations"
	allLocations     = "*"
	// mostAsked bounds the questions that one write can cause.
	mostAsked = 256
)

type placementRequest = admissionchain.Request[schedulingv1alpha1.Placement]

func providerOf(p *schedulingv1alpha1.Placement) logicalcluster.ID {
	return logicalcluster.ID(p.Annotations[providerAnnotation])
}

func mayUse(p *schedulingv1alpha1.Placement, location string) bool {
	usable := strings.Fields(p.Annotations[usableAnnotation])
	return slices.Contains(usable, allLocations) || slices.Contains(usable, location)
}

// recordRights refuses a missing workspace as it does one in which the caller may use nothing.
func (s *Scheduler) recordRights(r *placementRequest) error {
	object.KeepAnnotations(ptr.To(ptr.Deref(r.Old, schedulingv1alpha1.Placement{})), r.New, providerAnnotation, usableAnnotation)
	if r.Old != nil && equality.Semantic.DeepEqual(r.Old.Spec.LocationSelectors, r.New.Spec.LocationSelectors) {
		return nil
	}
	path := r.New.Spec.LocationWorkspace
	if r.Old == nil {
		if _, err := logicalcluster.ParsePath(cmp.Or(path, string(r.Cluster))); err != nil {
			return admissionchain.Invalid(r, field.ErrorList{field.Invalid(field.NewPath("spec", "locationWorkspace"), path, err.Error())})
		}
		found, err := s.deps.Clusters.Find(r.Reader, r.Cluster, path)
		if err != nil {
			return err
		} else if found != nil {
			object.Annotate(r.New, providerAnnotation, string(found.ID))
		}
	}
	usable, err := s.usable(r, providerOf(r.New))
	if err == nil && len(usable) == 0 {
		return r.Forbid("no permission to use a Location of %s: check the path, and that you have the verb use on locations there",
			cmp.Or(path, "this workspace"))
	}
	object.Annotate(r.New, usableAnnotation, strings.Join(usable, " "))
	return err
}

func (s *Scheduler) usable(r *placementRequest, provider logicalcluster.ID) (names []string, _ error) {
	if provider == "" {
		return nil, nil
	}
	ask := func(name string) (bool, error) {
		allowed, err := s.deps.Granted(r.Context(), provider, authorizer.AttributesRecord{
			User: r.GetUserInfo(), Verb: "use", ResourceRequest: true, Name: name,
			APIGroup: LocationResource.Group, APIVersion: schedulingv1alpha1.SchemeGroupVersion.Version, Resource: LocationResource.Name,
		})
		if err != nil && !errors.Is(err, kv.ErrUnavailable) { // the cause may name the provider's roles
			klog.ErrorS(err, "Cannot check the verb use", "provider", provider)
			err = apierrors.NewServiceUnavailable("the permission to use a Location could not be checked; the server's log has the cause")
		}
		return allowed, err
	}
	if all, err := ask(""); err != nil || all {
		return []string{allLocations}, err
	}
	f, err := s.fleetOf(r.Reader, provider)
	for i := 0; err == nil && i < min(len(f.locations), mostAsked); i++ {
		var allowed bool
		if allowed, err = ask(f.locations[i].Name); allowed {
			names = append(names, f.locations[i].Name)
		}
	}
	return names, err
}

func validatePlacement(r *placementRequest) error {
	if r.New == nil {
		return nil
	}
	spec, at := r.New.Spec, field.NewPath("spec")
	errs := admissionchain.CheckSelector(spec.NamespaceSelector, at.Child("namespaceSelector"))
	for i := range spec.LocationSelectors {
		errs = append(errs, admissionchain.CheckSelector(&spec.LocationSelectors[i], at.Child("locationSelectors").Index(i))...)
	}
	if r.Old != nil && r.Old.Spec.LocationWorkspace != spec.LocationWorkspace {
		errs = append(errs, field.Invalid(at.Child("locationWorkspace"), spec.LocationWorkspace, "is immutable: create another Placement"))
	}
	return admissionchain.Invalid(r, errs)
}
