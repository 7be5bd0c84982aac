// Package rights gives an agent the rights in its service cluster that its PublishedResources take, and no more.
//
// Start with Manager in rights.go. roles.yaml lets the agent write two of its own roles, and policy.yaml confines it.
package rights

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// MissingRights is the reason of Check's Problem.
const MissingRights = "MissingRights"

// cacheLag is how long to wait for the cluster's authorizer and admission, which see a write only a moment later.
var cacheLag = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Steps: 8}

// Need is a right in all namespaces.
type Need struct {
	Resource    schema.GroupResource
	Subresource string
	Verbs       []string
}

func (n Need) isSecrets() bool {
	return n.Resource == schema.GroupResource{Resource: "secrets"} && n.Subresource == ""
}

// target is the resource with its subresource, as in a rule.
func (n Need) target() schema.GroupResource {
	return schema.GroupResource{Group: n.Resource.Group, Resource: path.Join(n.Resource.Resource, n.Subresource)}
}

// Manager keeps an agent's roles. It is safe for concurrent use.
type Manager struct {
	rbac             *rbacclient.RbacV1Client
	authorization    *authorizationclient.AuthorizationV1Client
	agent, namespace string
	managed          bool
}

// New returns a Manager that changes nothing unless the config has a token of Manifest's account.
func New(cluster *rest.Config, agent, namespace string) (m *Manager, err error) {
	var claims jwt.RegisteredClaims
	_, _, notJWT := jwt.NewParser().ParseUnverified(cluster.BearerToken, &claims)
	m = &Manager{agent: agent, namespace: namespace}
	m.managed = notJWT == nil && claims.Subject == serviceaccount.MakeUsername(namespace, Account(agent))
	if m.authorization, err = authorizationclient.NewForConfig(cluster); err != nil {
		return nil, err
	}
	m.rbac, err = rbacclient.NewForConfig(cluster)
	return m, err
}

func (m *Manager) kindsRole() string   { return "coppice-agent:" + m.agent + ":kinds" }
func (m *Manager) secretsRole() string { return "coppice-agent:" + m.agent + ":secrets" }

// Grant makes the agent's two roles hold exactly these needs, and writes nothing if they do.
// A need that the policy would refuse is left out, so that it blocks no other. Check reports it.
func (m *Manager) Grant(ctx context.Context, needs []Need) error {
	if !m.managed {
		return nil
	}
	var kinds, secrets []Need
	for _, need := range needs {
		switch {
		case !need.grantable() || len(need.Verbs) == 0:
		case need.isSecrets():
			secrets = append(secrets, need)
		default:
			kinds = append(kinds, need)
		}
	}
	if _, err := m.setRules(ctx, m.secretsRole(), rulesFor(secrets)); err != nil {
		return err
	}
	if changed, err := m.setRules(ctx, m.kindsRole(), rulesFor(kinds)); err != nil || !changed {
		return err
	}
	isMissing := func(err error) bool { return fault.ReasonOf(err, "") == MissingRights }
	return retry.OnError(cacheLag, isMissing, func() error { return m.Check(ctx, kinds) })
}

// rulesFor returns one rule for each resource, whatever the order of the needs.
func rulesFor(needs []Need) (rules []rbacv1.PolicyRule) {
	verbs := map[schema.GroupResource][]string{}
	for _, need := range needs {
		verbs[need.target()] = append(verbs[need.target()], need.Verbs...)
	}
	byName := func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) }
	for _, target := range slices.SortedFunc(maps.Keys(verbs), byName) {
		rules = append(rules, rbacv1.PolicyRule{
			APIGroups: []string{target.Group}, Resources: []string{target.Resource}, Verbs: sets.List(sets.New(verbs[target]...)),
		})
	}
	return rules
}

func (m *Manager) setRules(ctx context.Context, name string, rules []rbacv1.PolicyRule) (changed bool, _ error) {
	roles := m.rbac.ClusterRoles()
	role, err := roles.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("cannot read the agent's role, which its manifest makes: %w", err)
	}
	if equality.Semantic.DeepEqual(role.Rules, rules) {
		return false, nil
	}
	role.Rules = rules
	_, err = roles.Update(ctx, role, metav1.UpdateOptions{})
	return true, err
}

// Check returns a Problem that names the missing rights, or nil. It skips Secrets if they are AllowSecrets' to grant.
func (m *Manager) Check(ctx context.Context, needs []Need) error {
	var missing []string
	for _, need := range needs {
		verbs, err := m.missingVerbs(ctx, need)
		if err != nil {
			return err
		}
		if len(verbs) > 0 {
			missing = append(missing, strings.Join(verbs, ", ")+" on "+path.Join(need.Resource.String(), need.Subresource))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	advice := "grant that to its user"
	if m.managed && slices.ContainsFunc(needs, func(need Need) bool { return !need.grantable() }) {
		advice = "its admission policy withholds rights that would give away the cluster"
	} else if m.managed {
		advice = "apply its manifest again"
	}
	return fault.Problemf(MissingRights, "in the service cluster the agent lacks %s: %s", strings.Join(missing, "; "), advice)
}

func (m *Manager) missingVerbs(ctx context.Context, need Need) (missing []string, _ error) {
	switch {
	case m.managed && !need.grantable():
		return need.Verbs, nil
	case m.managed && need.isSecrets():
		return nil, nil
	}
	for _, verb := range need.Verbs {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: verb, Group: need.Resource.Group, Resource: need.Resource.Resource, Subresource: need.Subresource,
		}
		review, err := m.authorization.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		if !review.Status.Allowed {
			missing = append(missing, verb)
		}
	}
	return missing, nil
}

// AllowSecrets binds the role for Secrets in a namespace that has a label with the agent's v1alpha1.UserPrefix.
// It writes nothing if the binding is there.
func (m *Manager) AllowSecrets(ctx context.Context, namespace string) error {
	if !m.managed {
		return nil
	}
	bindings := m.rbac.RoleBindings(namespace)
	if _, err := bindings.Get(ctx, m.secretsRole(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: m.secretsRole(), Labels: map[string]string{v1alpha1.AgentLabel: m.agent}},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: m.secretsRole()},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: m.namespace, Name: Account(m.agent)}},
	}
	// The policy may not have seen the namespace, or its label, yet.
	tooEarly := func(err error) bool { return apierrors.IsInvalid(err) || apierrors.IsNotFound(err) }
	err := retry.OnError(cacheLag, tooEarly, func() error {
		_, err := bindings.Create(ctx, binding, metav1.CreateOptions{})
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
