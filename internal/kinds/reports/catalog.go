package reports

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// shownOffers bounds a catalog.
const shownOffers = 60

type catalogRequest struct {
	User rpc.User `json:"user"`
	// Search is part of a path, a name, a description or a resource. Export, as PATH:NAME, asks for that one alone.
	Search string `json:"search,omitempty"`
	Export string `json:"export,omitempty"`
}

var catalogMethod = rpc.Method[catalogRequest, report.Catalog]{Name: "report-catalog"}

func (r *Reporter) catalog(ctx context.Context, query url.Values) (*report.Catalog, error) {
	who, _ := request.UserFrom(ctx)
	asked := catalogRequest{User: rpc.UserOf(who), Search: strings.ToLower(strings.TrimSpace(query.Get("search"))),
		Export: query.Get("export")}
	// On this shard the user keeps the groups that pass to no other.
	own := func(ctx context.Context, asked catalogRequest) (report.Catalog, error) {
		return r.offers(ctx, who, asked)
	}
	all := report.Catalog{Offers: []report.Offer{}}
	for _, got := range askAll(ctx, r, catalogMethod, own, asked) {
		if got.err != nil {
			all.Outages = append(all.Outages, got.forTenants())
			continue
		}
		all.Offers, all.More = append(all.Offers, got.part.Offers...), all.More || got.part.More
	}
	trim(&all)
	return &all, nil
}

// trim keeps the first offers. Anyone can offer an export to all from a home, so those come after what lies below the root.
func trim(catalog *report.Catalog) {
	rank := func(offer report.Offer) int {
		if start, _ := logicalcluster.Path(offer.Path).Split(); start == logicalcluster.Root {
			return 0
		}
		return 1
	}
	slices.SortFunc(catalog.Offers, func(a, b report.Offer) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Name, b.Name))
	})
	if len(catalog.Offers) > shownOffers {
		catalog.Offers, catalog.More = catalog.Offers[:shownOffers], true
	}
}

func (r *Reporter) ownCatalog(ctx context.Context, asked catalogRequest) (report.Catalog, error) {
	return r.offers(ctx, asked.User.Info(), asked)
}

// offers asks the roles of each workspace on this shard that has an export.
func (r *Reporter) offers(ctx context.Context, who user.Info, asked catalogRequest) (own report.Catalog, _ error) {
	reader := r.deps.DB.Read(ctx)
	for options := (kv.PageOptions{Limit: 1000}); ; {
		page, err := reader.PageKeys(r.deps.Exports.Exports.Resource.All(), options)
		if err != nil {
			return own, err
		}
		for i := range page.Entries {
			export := object.RefOf(page.Entries[i].Key)
			switch offer, err := r.offer(reader, who, asked, export); {
			case errors.Is(err, kv.ErrUnavailable) || ctx.Err() != nil:
				return own, cmp.Or(err, ctx.Err())
			case err != nil: // one tenant's fault must not empty everyone's catalog
				klog.ErrorS(err, "Leaving an export out of a catalog", "export", export)
			case offer != nil:
				own.Offers = append(own.Offers, *offer)
			}
		}
		trim(&own)
		if options.From = page.Next(); options.From == "" {
			break
		}
	}
	for i, offer := range own.Offers {
		described, err := r.deps.Exports.DescribeOffer(reader, logicalcluster.ID(offer.Cluster), offer.Name, true)
		if err != nil {
			return own, err
		} else if described != nil {
			own.Offers[i] = *described
		}
	}
	return own, nil
}

// offer returns nil for an export that the user may not bind, or has not asked about.
func (r *Reporter) offer(reader *kv.Reader, who user.Info, asked catalogRequest, export object.Ref) (*report.Offer, error) {
	if apiexport.IsRootExport(export.Cluster, export.Name) || !r.shows(export.Cluster) ||
		(asked.Export != "" && !strings.HasSuffix(asked.Export, ":"+export.Name)) {
		return nil, nil
	}
	allowed, err := r.deps.Granted(reader.Context(), export.Cluster, authorizer.AttributesRecord{
		User: who, Verb: "bind", ResourceRequest: true, Name: export.Name,
		APIGroup: apis.SchemeGroupVersion.Group, APIVersion: apis.SchemeGroupVersion.Version, Resource: export.Resource.Name,
	})
	if err != nil || !allowed {
		return nil, err
	}
	offer, err := r.deps.Exports.DescribeOffer(reader, export.Cluster, export.Name, false)
	if offer == nil {
		return nil, err
	}
	words := []string{offer.Path + ":" + offer.Name, offer.Description}
	for _, resource := range offer.Resources {
		words = append(words, resource.Name, resource.Kind)
	}
	if (asked.Export != "" && asked.Export != words[0] && asked.Export != offer.Cluster+":"+offer.Name) ||
		!strings.Contains(strings.ToLower(strings.Join(words, "\n")), asked.Search) {
		return nil, nil
	}
	return offer, nil
}
