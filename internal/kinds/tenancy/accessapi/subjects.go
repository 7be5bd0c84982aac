package accessapi

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// maxGrants bounds the answer of Subjects.
const maxGrants = 10_000

// gathered are the grants of one workspace, by subject.
type gathered struct {
	bySubject map[access.Subject][]access.Grant
	count     int
}

// add takes a binding, whose Grant lacks only the role and the subject.
func (g *gathered) add(grant access.Grant, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
	grant.RoleKind, grant.Role = role.Kind, role.Name
	for _, subject := range subjects {
		grant.Subject = access.Subject{Kind: subject.Kind, Name: subject.Name}
		if subject.Kind == rbacv1.ServiceAccountKind {
			grant.Subject.Namespace = cmp.Or(subject.Namespace, grant.Namespace)
		}
		if g.count++; g.count <= maxGrants {
			g.bySubject[grant.Subject] = append(g.bySubject[grant.Subject], grant)
		}
	}
}

// gather visits a workspace's bindings of one kind, until there are enough.
func gather[T any](r *kv.Reader, g *gathered, store *object.TypedStore[T], id logicalcluster.ID, visit func(*T)) error {
	for entry, err := range r.Scan(store.Resource.In(id, "")) {
		if err != nil || g.count > maxGrants {
			return err
		}
		if binding, err := store.Decode(r.Context(), entry); err == nil {
			visit(binding)
		} else if !isDamage(err) { // a damaged binding grants nothing
			return err
		}
	}
	return nil
}

// Subjects answers access.SubjectsPath, for a caller who may list the workspace's bindings.
func (a *API) Subjects(req *http.Request) (*access.SubjectList, error) {
	ctx := req.Context()
	r, id, policy := a.deps.Objects.DB.Read(ctx), logicalcluster.From(ctx), a.deps.Policy
	info, err := a.deps.Clusters.Get(r, id)
	if err != nil || info == nil {
		return nil, cmp.Or[error](err, apierrors.NewNotFound(schema.GroupResource{Resource: "workspaces"}, string(id)))
	}
	caller, _ := request.UserFrom(ctx)
	list := &access.SubjectList{Items: []access.SubjectAccess{}, RequiredGroups: info.RequiredGroups, Shared: isServerAdmin(caller)}

	g := &gathered{bySubject: map[access.Subject][]access.Grant{}}
	clusters := []logicalcluster.ID{id}
	if list.Shared {
		clusters = append(clusters, logicalcluster.SystemAdmin)
	}
	for _, from := range clusters {
		shared := from != id
		err := errors.Join(
			gather(r, g, policy.ClusterRoleBindings, from, func(b *rbacv1.ClusterRoleBinding) {
				g.add(access.Grant{Binding: b.Name, Shared: shared}, b.RoleRef, b.Subjects)
			}),
			gather(r, g, policy.RoleBindings, from, func(b *rbacv1.RoleBinding) {
				g.add(access.Grant{Binding: b.Name, Namespace: b.Namespace, Shared: shared}, b.RoleRef, b.Subjects)
			}))
		if err != nil {
			return nil, err
		}
	}
	list.Truncated = g.count > maxGrants

	roles := policy.In(r, id)
	for subject, grants := range g.bySubject {
		item := access.SubjectAccess{Subject: subject, Grants: grants}
		counted := userinfo.SubjectIn(id, standIn(subject))
		through, err := roles.Allows(counted, entering)
		if err != nil {
			return nil, err
		}
		item.Enters = through != nil || counted.LocalAccount || counted.In(userinfo.Masters, userinfo.ClusterAdmins)
		if through != nil && (list.Shared || !through.IsShared()) {
			item.Through = through.Binding()
		}
		list.Items = append(list.Items, item)
	}
	slices.SortFunc(list.Items, func(a, b access.SubjectAccess) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return list, nil
}

// standIn returns a user who is the subject, and otherwise only authenticated.
func standIn(subject access.Subject) user.Info {
	who := &user.DefaultInfo{Name: subject.Name, Groups: []string{user.AllAuthenticated}}
	switch subject.Kind {
	case rbacv1.GroupKind:
		who.Name, who.Groups = "", append(who.Groups, subject.Name)
	case rbacv1.ServiceAccountKind:
		who.Name = serviceaccount.MakeUsername(subject.Namespace, subject.Name)
	}
	return who
}
