package accessapi

import (
	"cmp"
	"context"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var listMethod = rpc.Method[shardQuery, shardPage]{Name: "enterable"}

// shardQuery is a checked access.WorkspaceQuery.
type shardQuery struct {
	User    rpc.User `json:"user"`
	Prefix  string   `json:"prefix,omitempty"`
	Search  string   `json:"search,omitempty"`
	Shallow bool     `json:"shallow,omitempty"`
	From    string   `json:"from,omitempty"`
	Limit   int      `json:"limit"`
	// WithDenied is set if an administrator asks about someone else.
	WithDenied bool `json:"withDenied,omitempty"`
}

// shardPage has the first rows of one shard, in order.
type shardPage struct {
	Rows     []row `json:"rows"`
	Indexing bool  `json:"indexing,omitempty"`
}

// row is an item or else a branch.
type row struct {
	Item   *access.Workspace `json:"item,omitempty"`
	Branch string            `json:"branch,omitempty"`
}

// position is where the row sorts among paths: a branch stands for those below it.
func (r row) position() string {
	if r.Item != nil {
		return r.Item.Path
	}
	return r.Branch + ":"
}

// after returns a position that is past the row, and not past any other. A dash is the least that a path can go on with.
func (r row) after() string {
	if r.Item != nil {
		return r.Item.Path + "-"
	}
	return r.Branch + ";"
}

var (
	// entering is the right that a binding must give.
	entering = authorizer.AttributesRecord{Verb: "access", Path: "/"}
	// discovering is a client's first request, which all may make who can enter.
	discovering = authorizer.AttributesRecord{Verb: "get", Path: "/api"}
)

func (a *API) listHere(ctx context.Context, q shardQuery, who user.Info) (page shardPage, _ error) {
	r := a.deps.Objects.DB.Read(ctx)
	pending, err := r.PageKeys(a.indexing.Key("all"), kv.PageOptions{})
	if err != nil {
		return page, err
	}
	page.Indexing = len(pending.Entries) > 0
	nominated, err := a.nominate(r, q, who)
	if err != nil {
		return page, err
	}
	for from := q.From; len(page.Rows) < q.Limit; {
		path, err := nominated.first(from)
		if err = cmp.Or(err, ctx.Err()); err != nil || path == "" {
			return page, err
		}
		from = path + "-"
		item, err := a.confirm(r, logicalcluster.Path(path), who, q.WithDenied)
		if err != nil && !isDamage(err) {
			return page, err
		}
		if item == nil {
			continue
		}
		found := row{Item: item}
		if colon := strings.IndexByte(path[len(q.Prefix):], ':'); q.Shallow && colon >= 0 {
			found = row{Branch: path[:len(q.Prefix)+colon]}
		}
		page.Rows, from = append(page.Rows, found), found.after()
	}
	return page, nil
}

// isDamage reports what keeps everyone out of one workspace, and so must not fail the list of the others. The store has logged it.
func isDamage(err error) bool {
	return kv.IsDamage(err) || apierrors.ReasonForError(err) == metav1.StatusReasonStoreReadError
}

// nominate returns all workspaces of this shard that RBAC might let the user enter.
func (a *API) nominate(r *kv.Reader, q shardQuery, who user.Info) (*candidates, error) {
	c := &candidates{reader: r, prefix: q.Prefix, search: q.Search}
	subject := userinfo.SubjectIn(logicalcluster.Unknown, who)
	shared, err := a.deps.Policy.StoredIn(r, logicalcluster.SystemAdmin).Allows(subject, entering)
	if err != nil {
		return nil, err
	}
	if shared != nil || subject.In(userinfo.Masters, userinfo.ClusterAdmins) {
		var isHere func(*kv.Entry) bool
		if !a.deps.Peers.Alone() && q.Search == "" { // a search drops most keys without their values
			isHere = func(entry *kv.Entry) bool { return a.deps.Placement.Owns(logicalcluster.ID(entry.Value)) }
		}
		c.add(kv.Paths, isHere)
		c.add(Index.In(parentless), nil)
		return c, nil
	}
	var paths []string
	for _, id := range userinfo.NamedWorkspaces(who) {
		if !a.deps.Placement.Owns(id) {
			continue
		}
		if info, err := a.deps.Clusters.Get(r, id); info != nil {
			paths = append(paths, string(info.Path))
		} else if err != nil && !isDamage(err) {
			return nil, err
		}
	}
	c.addPaths(paths)
	return c, c.addSubject(subject)
}

// confirm returns nil unless the path leads to a workspace of this shard that the user can enter.
func (a *API) confirm(r *kv.Reader, path logicalcluster.Path, who user.Info, withDenied bool) (*access.Workspace, error) {
	step, err := a.deps.Clusters.Follow(r, path)
	if err != nil || step.Rest != "" || !a.deps.Placement.Owns(step.ID) {
		return nil, err
	}
	info, err := a.deps.Clusters.Get(r, step.ID)
	if err != nil || info == nil || info.Path != path {
		return nil, err
	}
	decision, _, err := a.deps.Authorizer.Explain(logicalcluster.With(r.Context(), info.ID), userinfo.AskedOf(discovering, who))
	denied := decision != authorizer.DecisionAllow
	if err != nil || (denied && !withDenied) {
		return nil, err
	}
	held, err := a.deps.Policy.In(r, info.ID).HeldBy(userinfo.SubjectIn(info.ID, who))
	if err != nil {
		return nil, err
	}
	item := &access.Workspace{Path: string(path), Cluster: string(info.ID), Phase: string(info.Phase), Denied: denied}
	named := false
	for _, one := range held {
		everyone := one.Group && one.Name == user.AllAuthenticated
		if !one.Shared || !everyone {
			item.Grants = append(item.Grants, grantOf(one))
		}
		named = named || (!one.Shared && !everyone)
	}
	if denied && !named {
		return nil, nil
	}
	return item, nil
}

func grantOf(held rbac.Held) access.Grant {
	subject := access.Subject{Kind: rbacv1.UserKind, Name: held.Name}
	if held.Group {
		subject.Kind = rbacv1.GroupKind
	} else if namespace, name, err := serviceaccount.SplitUsername(held.Name); err == nil {
		subject = access.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
	}
	return access.Grant{RoleKind: rbac.ClusterRoleKind, Role: held.Role, Binding: held.Binding, Shared: held.Shared, Subject: subject}
}
