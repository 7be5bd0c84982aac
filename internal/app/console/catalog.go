package console

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/report"
)

type boundAPI struct {
	Name, Export, Phase string
	Resources           []string
	// Pending counts the claims that wait for an answer.
	Pending int
}

type offer struct {
	report.Offer
	Reference string
	Bound     bool
}

func (v *visit) showCatalog() error {
	var body struct {
		Bound                      []boundAPI
		AllBound, Search           string
		Offers                     []offer
		ListsBindings, Binds, More bool
	}
	body.Search = v.param("search")
	list, errList := client.Receive[apis.APIBindingList](v.ctx,
		client.Bindings.In(v.client, v.path).Request(http.MethodGet).Param("limit", strconv.Itoa(pageSize)))
	catalog, err := client.Report[report.Catalog](v.ctx, v.client, v.path, report.CatalogName, "search", body.Search)
	if errList != nil && err != nil {
		return err
	}
	bound := sets.New[string]()
	if body.ListsBindings = v.got("the bindings", errList); body.ListsBindings {
		for i := range list.Items {
			binding := &list.Items[i]
			bound.Insert(binding.Status.APIExportClusterName + ":" + binding.Spec.Reference.Export.Name)
			// Every workspace has these.
			if reference := binding.Spec.Reference.Export; reference.Path != string(rootPath) ||
				!strings.HasSuffix(reference.Name, ".kcp.io") {
				body.Bound = append(body.Bound, describeBinding(binding))
			}
		}
		if list.Continue != "" {
			body.AllBound = workspaceURL(v.path, "kinds", resourceName(schema.GroupVersionResource(client.Bindings)))
		}
	}
	if body.Binds = v.got("the catalog", err); body.Binds {
		body.More = catalog.More
		v.warnOfOutages(catalog.Outages)
		for _, one := range catalog.Offers {
			body.Offers = append(body.Offers, offer{one, one.Path + ":" + one.Name, bound.Has(one.Cluster + ":" + one.Name)})
		}
	}
	return v.show(page{Template: "catalog", Title: "APIs", Tab: "APIs", Body: body, Command: v.kubectl("get", "apibindings")})
}

func describeBinding(binding *apis.APIBinding) boundAPI {
	described := boundAPI{Name: binding.Name, Export: bindings.Describe(binding.Spec.Reference.Export), Phase: string(binding.Status.Phase)}
	if binding.DeletionTimestamp != nil {
		described.Phase = "Terminating"
	}
	for _, bound := range binding.Status.BoundResources {
		described.Resources = append(described.Resources, schema.GroupResource{Group: bound.Group, Resource: bound.Resource}.String())
	}
	for _, claim := range bindings.Claims(binding) {
		if claim.Pending() {
			described.Pending++
		}
	}
	return described
}

// bind answers the claims that were on the page, and none that the provider has made or widened since.
func (v *visit) bind() error {
	catalog, err := client.Report[report.Catalog](v.ctx, v.client, v.path, report.CatalogName, "export", cmp.Or(v.param("export"), ":"))
	if err != nil {
		return err
	}
	if len(catalog.Offers) == 0 {
		v.warnOfOutages(catalog.Outages)
		return refusal(http.StatusNotFound, "There is no such export, or you may not bind it.")
	}
	var body struct {
		report.Offer
		Binding string
		Choices []claimChoice
		problems
	}
	body.Offer, body.Binding = catalog.Offers[0], cmp.Or(v.param("name"), catalog.Offers[0].Name)
	binding := &apis.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: body.Binding}}
	binding.SetGroupVersionKind(apis.SchemeGroupVersion.WithKind("APIBinding"))
	binding.Spec.Reference.Export = apis.ExportReference{Path: body.Path, Name: body.Name}
	binding.Status.ExportPermissionClaims = body.Claims
	body.Choices = v.claimChoices(binding)
	binding.Status = apis.APIBindingStatus{}
	var failure error
	if v.posted() {
		if failure = answer(binding, body.Choices); failure == nil {
			_, failure = client.Bindings.In(v.client, v.path).Create(v.ctx, binding)
		}
		if failure == nil {
			return v.redirect(workspaceURL(v.path, "catalog") + "?done=bound")
		}
	}
	p := page{Template: "bind", Title: "Bind " + body.Name, Tab: "APIs"}
	p.Command = v.coppice("bind", "apiexport", body.Path+":"+body.Name) + v.answerCommands(body.Name, body.Choices)
	body.problems, p.Code = problemsOf(failure, "metadata.name")
	p.Body = body
	return v.show(p)
}

func (v *visit) answerClaims() error {
	all, name := client.Bindings.In(v.client, v.path), v.req.PathValue("name")
	binding, err := all.Get(v.ctx, name)
	if err != nil {
		return err
	}
	var body struct {
		boundAPI
		Choices    []claimChoice
		Conditions conditions.Conditions
		Object     string
		MayAnswer  bool
		problems
	}
	body.boundAPI, body.Choices = describeBinding(binding), v.claimChoices(binding)
	body.Object = workspaceURL(v.path, "kinds", resourceName(schema.GroupVersionResource(client.Bindings)), noNamespace, name)
	for _, condition := range binding.Status.Conditions {
		if condition.Status == metav1.ConditionFalse && condition.Message != "" {
			body.Conditions = append(body.Conditions, condition)
		}
	}
	var failure error
	if v.posted() {
		if failure = answer(binding, body.Choices); failure == nil {
			_, failure = all.Update(v.ctx, name, binding)
		}
		if failure == nil {
			return v.redirect(workspaceURL(v.path, "bindings", name) + "?done=saved")
		}
	}
	v.ask(may(&body.MayAnswer, v.path, "update", bindingsResource, "", name))
	p := page{Template: "binding", Title: name, Tab: "APIs", Command: v.coppice("claims", "get", name)}
	if body.MayAnswer {
		p.Command += v.answerCommands(name, body.Choices)
	}
	body.problems, p.Code = problemsOf(failure)
	p.Body = body
	return v.show(p)
}
