package console

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/connections"
	"github.com/coppice-dev/coppice/internal/base/report"
)

var syncTargets = client.Resource[workload.SyncTarget](workload.SchemeGroupVersion.WithResource("synctargets"))

func (v *visit) showExports() error {
	list, err := client.Receive[apis.APIExportList](v.ctx,
		client.Exports.In(v.client, v.path).Request(http.MethodGet).Param("limit", strconv.Itoa(pageSize)))
	if err != nil {
		return err
	}
	var body struct {
		Items          []apis.APIExport
		All, HowToMake string
	}
	body.Items, body.HowToMake = list.Items, v.coppice("export", "NAME", "-f", "crd.yaml")
	if list.Continue != "" {
		body.All = workspaceURL(v.path, "kinds", resourceName(schema.GroupVersionResource(client.Exports)))
	}
	return v.show(page{Template: "exports", Title: "Exports", Tab: "Exports", Body: body, Command: v.kubectl("get", "apiexports")})
}

type agent struct {
	Connection string
	connections.Settings
}

type syncTarget struct {
	Name, State, Why, URL string
	Heartbeat             *metav1.Time
}

type exportBody struct {
	Export    *apis.APIExport
	Object    string
	Claims    []string
	Consumers *report.Consumers
	// First and Next are the addresses of other pages of the consumers.
	First, Next string

	Agents                    []agent
	Targets                   []syncTarget
	ListsAgents, ListsTargets bool
	HowToConnect              string
}

func (v *visit) showExport() error {
	name := v.req.PathValue("name")
	export, err := client.Exports.In(v.client, v.path).Get(v.ctx, name)
	if err != nil {
		return err
	}
	body := &exportBody{
		Export: export, HowToConnect: v.coppice("connect", "NAME", flag("export", name)),
		Object: workspaceURL(v.path, "kinds", resourceName(schema.GroupVersionResource(client.Exports)), noNamespace, name),
	}
	for _, claim := range export.Spec.PermissionClaims {
		body.Claims = append(body.Claims, schema.GroupResource{Group: claim.Group,
			Resource: claim.Resource}.String()+": "+strings.Join(claim.Verbs, ", "))
	}
	self, from := workspaceURL(v.path, "exports", name), v.param("continue")
	body.Consumers, err = client.Report[report.Consumers](v.ctx, v.client, v.path, report.ConsumersName,
		"export", name, "limit", strconv.Itoa(pageSize/2), "continue", from)
	if v.got("the consumers", err) {
		v.warnOfOutages(body.Consumers.Outages)
		if body.Consumers.Continue != "" {
			body.Next = withQuery(self, "continue", body.Consumers.Continue)
		}
		if from != "" {
			body.First = self
		}
	}
	body.ListsTargets = v.got("the sync targets", v.addTargets(body))
	known, err := connections.List(v.ctx, v.client, v.path)
	body.ListsAgents = v.got("the agents", err)
	for _, connection := range slices.Sorted(maps.Keys(known)) {
		settings := known[connection]
		if settings.Export == name || slices.ContainsFunc(body.Targets, func(t syncTarget) bool { return t.Name == settings.Target }) {
			body.Agents = append(body.Agents, agent{connection, settings})
		}
	}
	return v.show(page{Template: "export", Title: name, Tab: "Exports", Body: body, Command: v.coppice("consumers", name)})
}

// addTargets adds those of the export's own workspace that run its objects.
func (v *visit) addTargets(body *exportBody) error {
	all, err := syncTargets.In(v.client, v.path).List(v.ctx)
	own := []string{"", body.Export.Annotations[core.PathAnnotation], body.Export.Annotations[core.ClusterAnnotation]}
	for _, target := range all {
		if !slices.ContainsFunc(target.Spec.SupportedAPIExports, func(r workload.ExportReference) bool {
			return r.Export == body.Export.Name && slices.Contains(own, r.Path)
		}) {
			continue
		}
		next := syncTarget{
			Name: target.Name, State: "Ready", Heartbeat: target.Status.LastSyncerHeartbeatTime,
			URL: workspaceURL(v.path, "kinds", resourceName(schema.GroupVersionResource(syncTargets)), noNamespace, target.Name),
		}
		if !target.Status.Conditions.IsTrue(workload.Ready) {
			next.State, next.Why = "NotReady", client.WhyNotReady(target.Status.Conditions, "unknown")
		} else if target.Spec.Unschedulable {
			next.State = workload.Cordoned
		}
		body.Targets = append(body.Targets, next)
	}
	return err
}
