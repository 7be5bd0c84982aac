package reports

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

type consumersRequest struct {
	Export apiexport.Pinned `json:"export"`
	// After is the cluster and the name of the last binding that the caller has, or empty.
	After []string `json:"after,omitempty"`
	// Limit may be zero, for the total alone.
	Limit int `json:"limit"`
}

// The Continue of a shard's part is <cluster>/<binding>. That of the report has the shard in front.
var consumersMethod = rpc.Method[consumersRequest, report.Consumers]{Name: "report-consumers"}

func (r *Reporter) consumers(ctx context.Context, query url.Values) (*report.Consumers, error) {
	limit, err := limitIn(query, 100)
	if err != nil {
		return nil, err
	}
	pinned, err := r.pin(ctx, query.Get("export"))
	if err != nil {
		return nil, err
	}
	shards, all := r.deps.Peers.MemberList().Present(), &report.Consumers{Items: []report.Consumer{}}
	from := strings.Split(cmp.Or(query.Get("continue"), shards[0]), "/")
	start := slices.Index(shards, from[0])
	if start < 0 || (len(from) != 1 && len(from) != 3) {
		return nil, apierrors.NewBadRequest("the parameter continue is not one of this report's: start again without it")
	}
	for i, shard := range shards {
		request := consumersRequest{Export: pinned}
		if i >= start && all.Continue == "" {
			request.Limit = limit - len(all.Items)
		}
		if i == start {
			request.After = from[1:]
		}
		got := ask(ctx, r, shard, consumersMethod, r.ownConsumers, request)
		switch {
		case got.err != nil:
			all.Outages = append(all.Outages, got.forTenants())
			continue
		case got.part.Continue != "":
			all.Continue = shard + "/" + got.part.Continue
		case i > start && request.Limit == 0 && got.part.Total > 0 && all.Continue == "":
			all.Continue = shard
		}
		all.Total, all.Items = all.Total+got.part.Total, append(all.Items, got.part.Items...)
	}
	return all, nil
}

// pin finds an export of the request's workspace.
func (r *Reporter) pin(ctx context.Context, name string) (apiexport.Pinned, error) {
	id := logicalcluster.From(ctx)
	if name == "" || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return apiexport.Pinned{}, apierrors.NewBadRequest("the parameter export must be the name of an APIExport")
	}
	export, err := r.deps.Exports.Export(r.deps.DB.Read(ctx), id, name)
	switch {
	case err != nil:
		return apiexport.Pinned{}, err
	case export == nil:
		return apiexport.Pinned{}, apierrors.NewNotFound(r.deps.Exports.Exports.Resource.GroupResource(), name)
	}
	return apiexport.Pinned{Cluster: id, Name: name, Identity: export.Status.IdentityHash}, nil
}

func (r *Reporter) ownConsumers(ctx context.Context, request consumersRequest) (own report.Consumers, err error) {
	reader, index := r.deps.DB.Read(ctx), apiexport.ConsumerIndex(request.Export)
	if own.Total, err = reader.Count(index, kv.PageOptions{}); err != nil || request.Limit == 0 {
		return own, err
	}
	options := kv.PageOptions{Limit: int64(request.Limit)}
	if len(request.After) > 0 {
		options.From = index.Key(request.After...) + "\x00"
	}
	page, err := reader.Page(index, options)
	if err != nil {
		return own, err
	}
	for i := range page.Entries {
		segments := index.Split(page.Entries[i].Key)
		if page.More {
			own.Continue = strings.Join(segments, "/")
		}
		id := logicalcluster.ID(segments[0])
		if !r.shows(id) {
			continue
		}
		consumer, err := r.deps.Exports.DescribeConsumer(reader, request.Export, id, segments[1])
		if err != nil {
			return own, err
		} else if consumer != nil {
			consumer.Shard = r.deps.Peers.Self.Name
			own.Items = append(own.Items, *consumer)
		}
	}
	return own, nil
}
