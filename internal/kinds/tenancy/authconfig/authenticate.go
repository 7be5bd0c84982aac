package authconfig

import (
	"cmp"
	"context"
	"encoding/json"
	"hash/maphash"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/authn/workspaceissuer"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// entry is one issuer of a configuration.
type entry struct {
	tenancy.JWTAuthenticator
	hash string
	size int
}

func entriesOf(config *configuration) (entries []entry, _ error) {
	if config == nil || object.Terminating(config) {
		return nil, nil
	}
	for _, one := range config.Spec.JWT {
		text, err := json.Marshal(one)
		if err != nil {
			return nil, err
		}
		const expressionSize = 16 << 10
		expressions := 3 + len(one.ClaimValidationRules) + len(one.UserValidationRules) + len(one.ClaimMappings.Extra)
		entries = append(entries, entry{one, kv.Hash(string(text)), workspaceissuer.Size + 4*len(text) + expressions*expressionSize})
	}
	return entries, nil
}

// Authenticate returns the user of a token in one of this shard's workspaces, or nil. An error means that the answer is not known.
// Why a token is refused is only logged: the caller is nobody yet, and must not learn that the workspace exists.
func (c *Configurations) Authenticate(ctx context.Context, id logicalcluster.ID, token *workspaceissuer.Token) (user.Info, error) {
	r := c.deps.Objects.DB.Read(ctx).WithConsistency(kv.Fresh)
	info, err := c.deps.Clusters.Get(r, id)
	if err != nil || info == nil {
		return nil, err
	}
	lineage, err := c.deps.Types.PinnedBy(r, id)
	if err != nil || len(lineage) == 0 {
		return nil, err
	}
	// The workspace's tenant pays for what is put in the cache.
	account := accounting.From(ctx)
	account.Tenant = string(info.Tenant)
	r = r.WithContext(accounting.With(ctx, account))

	own := lineage[len(lineage)-1]
	names, unknown := c.keep(r, own)
	for _, name := range names {
		entries, err := c.entries.Get(r, c.store.Key(own.Cluster, "", name))
		unknown = cmp.Or(unknown, err)
		for i := range entries {
			if entries[i].Issuer.URL != token.Issuer {
				continue
			}
			who, err := c.verify(r, &entries[i], token, info)
			if err == nil {
				return who, nil
			}
			klog.V(2).InfoS("A workspace's issuer has not authenticated a token", "cluster", id, "configuration", name, "err", err)
		}
	}
	return nil, unknown
}

func (c *Configurations) verify(r *kv.Reader, from *entry, token *workspaceissuer.Token, in *directory.Info) (user.Info, error) {
	ctx := r.Context()
	verifier, err := c.verifiers.Get(r, from.hash, func(*kv.Reader) (*workspaceissuer.Verifier, int, error) {
		config, err := c.deps.Clients.ClientConfigFor("")
		if err != nil {
			return nil, 0, err
		}
		config.UserAgent, config.CAData = "coppice", []byte(from.Issuer.CertificateAuthority)
		client, err := rest.HTTPClientFor(config)
		if err != nil {
			return nil, 0, err
		}
		verifier, err := workspaceissuer.New(from.JWTAuthenticator, client)
		return verifier, from.size, err
	})
	if err == nil {
		err = verifier.Prepare(ctx, token)
	}
	if err != nil {
		return nil, err
	}
	turn := c.turns.of(in.Tenant)
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		return verifier.Verify(ctx, token, in.ID)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// turns keep a tenant's keys and expressions to one core, since authentication comes before the queue that shares out the CPU.
type turns struct {
	seed  maphash.Seed
	slots []chan struct{}
}

func newTurns() turns {
	t := turns{maphash.MakeSeed(), make([]chan struct{}, 512)}
	for i := range t.slots {
		t.slots[i] = make(chan struct{}, 1)
	}
	return t
}

func (t turns) of(tenant logicalcluster.ID) chan struct{} {
	return t.slots[maphash.String(t.seed, string(tenant))%uint64(len(t.slots))]
}
