package apiserver

import (
	"context"
	"net/url"
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// admitReport asks for the verb get on a report's URL or, for two of them, for the right to what they are made for.
// No virtual workspace has reports.
func (h *handler) admitReport(ctx context.Context, attributes authorizer.Attributes) error {
	if addressOf(ctx).virtual != nil {
		return Refuse(attributes, userinfo.AccessDenied)
	}
	right := authorizer.AttributesRecord{
		User: attributes.GetUser(), ResourceRequest: true, APIGroup: apis.SchemeGroupVersion.Group,
		APIVersion: apis.SchemeGroupVersion.Version,
	}
	switch strings.TrimSuffix(attributes.GetPath(), "/") {
	case report.Path + "/" + report.ConsumersName:
		right.Verb, right.Resource, right.Subresource = "list", "apiexports", "content"
		right.Name = (&url.URL{RawQuery: stateOf(ctx).rawQuery}).Query().Get("export")
	case report.Path + "/" + report.CatalogName:
		right.Verb, right.Resource = "create", "apibindings"
	default:
		return h.authorizeInWorkspace(ctx, attributes)
	}
	return h.authorizeInWorkspace(ctx, right)
}
