package dispatch

import (
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// policyKind runs the policies of type P through their bindings of type B. An E is a compiled policy.
type policyKind[P, B runtime.Object, E any] struct {
	policies func(*write) ([]hashed[P], error)
	bindings func(*write) (map[string][]B, error)
	access   func(P) generic.PolicyAccessor
	compile  func(P) (E, int, error)
	// dispatcher is made for each request: it is a few words that say where to look things up.
	dispatcher func(*write, *matching.Matcher) generic.Dispatcher[generic.PolicyHook[P, B, E]]

	compiled kv.Memo[E]
}

// hashed is a policy with the hash of its spec, by which all workspaces share its compiled form.
type hashed[P any] struct {
	policy P
	hash   string
}

func validatingPolicies(configured *admissionregistration.Kinds) source {
	return (&policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
		policies: policiesOf(configured.ValidatingPolicies, func(p *validating.Policy) v1.ValidatingAdmissionPolicySpec { return p.Spec }),
		bindings: bindingsOf(configured.ValidatingBindings, func(b *validating.PolicyBinding) string { return b.Spec.PolicyName }),
		access:   validating.NewValidatingAdmissionPolicyAccessor,
		compile:  compileValidating,
		dispatcher: func(w *write, matcher *matching.Matcher) generic.Dispatcher[validating.PolicyHook] {
			return validating.NewDispatcher(w.authorizer(), generic.NewPolicyMatcher(matcher))
		},
	}).source
}

func mutatingPolicies(configured *admissionregistration.Kinds) source {
	kind := &policyKind[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator]{
		policies: policiesOf(configured.MutatingPolicies, func(p *mutating.Policy) v1.MutatingAdmissionPolicySpec { return p.Spec }),
		bindings: bindingsOf(configured.MutatingBindings, func(b *mutating.PolicyBinding) string { return b.Spec.PolicyName }),
		access:   mutating.NewMutatingAdmissionPolicyAccessor,
		compile:  compileMutating,
		dispatcher: func(w *write, matcher *matching.Matcher) generic.Dispatcher[mutating.PolicyHook] {
			return mutating.NewDispatcher(w.authorizer(), matcher, typeConverters{w})
		},
	}
	return func(w *write) (step, error) {
		if w.GetOperation() == admission.Delete {
			return nil, nil
		}
		return kind.source(w)
	}
}

func policiesOf[T, S any](table *object.TypedStore[T], spec func(*T) S) func(*write) ([]hashed[*T], error) {
	return viewOfOwner(table, func(policies []*T) (all []hashed[*T], err error) {
		for _, policy := range policies {
			encoded, err := json.Marshal(spec(policy))
			if err != nil {
				return nil, err
			}
			all = append(all, hashed[*T]{policy, kv.Hash(string(encoded))})
		}
		return all, nil
	})
}

// bindingsOf groups bindings by the name of their policy.
func bindingsOf[T any](table *object.TypedStore[T], policyName func(*T) string) func(*write) (map[string][]*T, error) {
	return viewOfOwner(table, func(bindings []*T) (map[string][]*T, error) {
		byPolicy := map[string][]*T{}
		for _, binding := range bindings {
			byPolicy[policyName(binding)] = append(byPolicy[policyName(binding)], binding)
		}
		return byPolicy, nil
	})
}

func viewOfOwner[T, V any](table *object.TypedStore[T], project func([]*T) (V, error)) func(*write) (V, error) {
	projection := object.ListProjection(table, project)
	return func(w *write) (V, error) { return projection.Get(w.reader, table.Resource.In(w.owner, "")) }
}

func (k *policyKind[P, B, E]) source(w *write) (step, error) {
	bindings, err := k.bindings(w)
	if err != nil || len(bindings) == 0 {
		return nil, err
	}
	return func() error { return k.dispatch(w, bindings) }, nil
}

func (k *policyKind[P, B, E]) dispatch(w *write, bindings map[string][]B) error {
	policies, err := k.policies(w)
	if err != nil {
		return err
	}
	matcher := matching.NewMatcher(namespaceLister{w}, missClient{})
	var hooks []generic.PolicyHook[P, B, E]
	for _, candidate := range policies {
		definition := k.access(candidate.policy)
		hook := generic.PolicyHook[P, B, E]{Policy: candidate.policy, Bindings: bindings[definition.GetName()]}
		if len(hook.Bindings) == 0 {
			continue
		}
		// Only a policy that concerns this write is compiled. The dispatcher meets any error again, and reports it.
		if matches, _, _, err := generic.NewPolicyMatcher(matcher).DefinitionMatches(w.Attributes, w.interfaces, definition); !matches &&
			err == nil {
			continue
		}
		hook.Evaluator, err = k.compiled.Get(w.reader, candidate.hash,
			func(*kv.Reader) (E, int, error) { return k.compile(candidate.policy) })
		if err != nil {
			return err
		}
		if kind := definition.GetParamKind(); kind != nil {
			params, err := w.findParams(kind)
			if err != nil {
				return err
			}
			if params == nil {
				hook.ConfigurationError = fmt.Errorf("failed to find resource referenced by paramKind: '%s, Kind=%s'",
					kind.APIVersion, kind.Kind)
			} else {
				hook.ParamInformer, hook.ParamScope = params, params.scope()
			}
		}
		hooks = append(hooks, hook)
	}
	return k.dispatcher(w, matcher).Dispatch(w.ctx, w.Attributes, w.interfaces, hooks)
}
