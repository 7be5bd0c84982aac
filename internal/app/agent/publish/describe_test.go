package publish_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	podSpec = `{restartPolicy: %s, serviceAccountName: default, imagePullSecrets: [{name: key}],
  tolerations: [{operator: Exists, effect: ""}],
  volumes: [{name: tmp, emptyDir: {sizeLimit: 1Gi}}], containers: [{name: web, image: web, env: [{name: A, value: b}],
    ports: [{containerPort: 80, protocol: TCP}], resources: {limits: {cpu: 0.5, memory: 1Gi}, requests: {cpu: 100m}},
    readinessProbe: {httpGet: {port: http}}, livenessProbe: {tcpSocket: {port: 80}}}]}`
	claimSpec  = `{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`
	longAgo    = `"2020-01-01T00:00:00Z"`
	conditions = `conditions: [{type: Progressing, status: "True", lastTransitionTime: ` + longAgo + `}]`
)

func testBuiltInKinds(s *scene) {
	template := func(restart string) string {
		return `template: {metadata: {labels: {app: web}, annotations: {a: b}}, spec: ` + fmt.Sprintf(podSpec, restart) + `}`
	}
	replicated := `replicas: 2, selector: {matchLabels: {app: web}}, ` + template("Always")
	s.kube.AwaitCode("/api/v1/namespaces/default", http.StatusOK)
	s.kube.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`).OK()
	var offers []publish.Offer
	for _, c := range []struct{ group, kind, content, status string }{
		{"", "Pod", `spec: ` + fmt.Sprintf(podSpec, "Always"), `phase: Running, podIPs: [{ip: 192.0.2.9}], ` + conditions +
			`, containerStatuses: [{name: web, state: {running: {startedAt: ` + longAgo + `}}}]`},
		{"", "Service", `spec: {ports: [{port: 80, protocol: TCP, targetPort: http}]}`, `loadBalancer: {}`},
		{"", "PersistentVolumeClaim", `spec: ` + claimSpec, `phase: Bound, capacity: {storage: 1Gi}`},
		{"", "ConfigMap", `data: {a: b}, binaryData: {c: ZA==, empty: ""}`, ``},
		{"apps", "Deployment", `spec: {strategy: {rollingUpdate: {maxSurge: 25%}}, ` + replicated + `}`, `replicas: 2, ` + conditions},
		{"apps", "StatefulSet", `spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: ` + claimSpec + `}], ` + replicated + `}`,
			`replicas: 2`},
		{"apps", "ControllerRevision", `revision: 1, data: {any: {thing: 1}}`, ``},
		{"batch", "Job", `spec: {` + template("Never") + `}`, `active: 1, startTime: ` + longAgo},
		{
			"batch", "CronJob", `spec: {schedule: "@daily", jobTemplate: {spec: {` + template("Never") + `}}}`,
			`lastScheduleTime: ` + longAgo,
		},
		{"networking.k8s.io", "Ingress", `spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}`,
			`loadBalancer: {ingress: [{ip: 192.0.2.9, ports: [{port: 80, protocol: TCP}]}]}`},
		{"autoscaling", "HorizontalPodAutoscaler",
			`spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}`,
			`desiredReplicas: 2`},
	} {
		spec := fmt.Sprintf("resource: {apiGroup: %q, kind: %s}", c.group, c.kind)
		if c.group == "" {
			spec += ", projection: {group: compute.example.io}"
		}
		offer := s.offer(c.kind, spec)
		api := offer.API
		if !api.BuiltIn || api.Source.HasStatus != (c.status != "") || api.Exported.HasStatus != api.Source.HasStatus {
			s.Fatalf("%s: %+v", c.kind, api)
		}
		offers = append(offers, offer)
		s.mustPublish("one", offers...)
		manifest := func(at publish.Endpoint) string {
			return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: a}, %s}`, at.Resource.GroupVersion(), c.kind, c.content)
		}
		originals, copies := collection(api.Exported), collection(api.Source)
		s.tenant.AwaitCode(originals, http.StatusOK)
		s.wantSame(kit.JSON(s, manifest(api.Exported)),
			s.tenant.Post(originals+"?fieldValidation=Strict", manifest(api.Exported)).OK().Body)

		made := s.kube.Post(copies, manifest(api.Source)).OK()
		if c.status != "" {
			made = s.kube.Patch(copies+"/a/status", `{status: {`+c.status+`}}`).OK()
		}
		// All that the cluster has added fits too.
		for _, subresource := range []string{"", "/status"} {
			if subresource == "" || c.status != "" {
				s.replace(originals+"/a"+subresource, s.content(made.Body))
			}
		}
		s.wantSame(made.Body, s.tenant.Get(originals+"/a").OK().Body)
	}
	s.tenant.Patch("/apis/apps/v1/namespaces/default/deployments/a/scale", `{spec: {replicas: 5}}`).OK().Has(".status.replicas", "2")

	again := s.offer("Deployment", "resource: {apiGroup: apps, kind: Deployment}")
	s.mustPublish("one", again)
	s.wantRequests("GET")
}

// replace gives one of the tenant's objects other content, of which no field may be unknown.
func (s *scene) replace(path string, content map[string]any) {
	s.Helper()
	var object map[string]any
	s.tenant.Get(path).OK().Into(&object)
	maps.Copy(object, content)
	body, err := json.Marshal(object)
	kit.Must(s, err)
	s.tenant.Put(path+"?fieldValidation=Strict", string(body)).OK()
}

// content returns an object without its type and metadata.
func (s *scene) content(body []byte) map[string]any {
	var object unstructured.Unstructured
	kit.Must(s, object.UnmarshalJSON(body))
	for _, key := range []string{"apiVersion", "kind", "metadata"} {
		delete(object.Object, key)
	}
	return object.Object
}

func (s *scene) wantSame(want, got []byte) {
	s.Helper()
	if diff := cmp.Diff(s.content(want), s.content(got)); diff != "" {
		s.Errorf("%.80s: %s", want, diff)
	}
}

func testRefusedKinds(s *scene) {
	for spec, want := range map[string][2]string{
		`apiGroup: "", kind: Secret`:                             {publish.KindNotAllowed, "take over the cluster"},
		`apiGroup: rbac.authorization.k8s.io, kind: RoleBinding`: {publish.KindNotAllowed, "take over the cluster"},
		`apiGroup: "", kind: Binding`:                            {publish.KindNotAllowed, "its only verbs are"},
		`apiGroup: "", kind: Pod`:                                {publish.InvalidProjection, "set projection.group"},
		`apiGroup: apps, kind: Scale`:                            {publish.KindNotFound, "no kind Scale.apps"},
		`apiGroup: apps/v1, kind: Deployment`:                    {publish.KindNotFound, "without a version"},
		`apiGroup: absent.example.io, kind: Thing`:               {publish.KindNotFound, "no API group"},
	} {
		_, err := s.describe("resource: {" + spec + "}")
		s.wantProblem(err, want[0], want[1])
	}
	secrets := schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	if got, err := s.cluster.Find(s.Context(), secrets); got != (publish.Endpoint{Resource: secrets, Kind: "Secret", Namespaced: true}) {
		s.Errorf("Find: %+v, %v", got, err)
	}
	_, err := s.cluster.Find(s.Context(), schema.GroupVersionResource{Version: "v9", Resource: "secrets"})
	s.wantProblem(err, publish.KindNotFound, "secrets")
}

func testLargeCRD(s *scene) {
	fields := `tier: {type: string}, replicas: {type: integer, x-kubernetes-validations: [{rule: self < 9, message: too many}]}`
	for i := range 1000 {
		fields += fmt.Sprintf(`, field%d: {type: string, description: %s}`, i, strings.Repeat("x", 1024))
	}
	crd := kit.WithColumns(kit.CRD("Whale", "Namespaced", fields), `{name: Tier, type: string, jsonPath: .spec.tier}`)
	s.install("Whale", strings.Replace(crd, "served: true,", `served: true, selectableFields: [{jsonPath: .spec.tier}],
  subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}},`, 1))
	offer := s.offer("whales", resource("Whale")+", projection: {group: sea.io, scope: Cluster}")
	if api := offer.API; api.BuiltIn || api.Exported.HasStatus || api.Exported.Namespaced || !api.Source.Namespaced {
		s.Fatalf("%+v %+v", api.Source, api.Exported)
	}
	s.mustPublish("one", offer)

	const whales = "/apis/sea.io/v1/whales"
	s.tenant.AwaitCode(whales, http.StatusOK)
	s.tenant.Post(whales, `{apiVersion: sea.io/v1, kind: Whale, metadata: {name: a}, spec: {tier: blue, replicas: 1}}`).OK()
	s.tenant.Patch(whales+"/a", `{spec: {replicas: 9}}`).Want(http.StatusUnprocessableEntity, "too many")
	s.tenant.Get(whales+"/a/scale").OK().Has(".spec.replicas", "1")
	s.tenant.With("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(whales+"?fieldSelector=spec.tier%3Dblue").
		Want(http.StatusOK, `"Tier"`, `"blue"`)
}
