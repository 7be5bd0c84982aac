package confine

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/diff"
	"sigs.k8s.io/yaml"

	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
)

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestWhatNeedsConsent(t *testing.T) {
	consent := Terms{Allow: workload.Consent{
		NodePorts: true, LoadBalancers: true, ExternalNames: true, ExternalIPs: []string{"192.0.2.0/24"}, HostPaths: []string{"/data"},
		IngressHosts: []string{"*.{workspace}.example.com", "*.shared.example.com"}, Tolerations: []string{"gpu"},
		PriorityClasses: []string{"low"}, Annotations: []string{"cert-manager.io/"},
	}}
	const always, withConsent, never = 0, 1, 2
	pod := func(spec string) string { return "spec: {template: {spec: {" + spec + "}}}" }
	for _, test := range []struct {
		resource schema.GroupResource
		object   string
		allowed  int
	}{
		{stock.Services, "{metadata: {annotations: {prometheus.io/scrape: 'true'}}, spec: {ports: [{port: 80}]}}", always},
		{stock.Services, "spec: {type: NodePort}", withConsent},
		{stock.Services, "spec: {ports: [{port: 80, nodePort: 30000}]}", withConsent},
		{stock.Services, "spec: {type: LoadBalancer}", withConsent},
		{stock.Services, "spec: {type: ExternalName}", withConsent},
		{stock.Services, "spec: {externalIPs: [192.0.2.7]}", withConsent},
		{stock.Services, "spec: {externalIPs: [192.0.2.7, 198.51.100.1]}", never},
		{stock.Services, "spec: {loadBalancerIP: 198.51.100.1}", never},
		{stock.Services, "{metadata: {annotations: {example.com/internal: 'true'}}, spec: {type: LoadBalancer}}", never},
		{stock.Services, "spec: {ports: 3}", never},
		{stock.Ingresses, "spec: {rules: [{host: a.mine.example.com}, {host: '*.mine.example.com'}, {host: a.shared.example.com}]}",
			withConsent},
		{stock.Ingresses, "spec: {rules: [{host: a.theirs.example.com}]}", never},
		{stock.Ingresses, "spec: {rules: [{host: a.notmine.example.com}]}", never},
		{stock.Ingresses, "spec: {rules: [{host: '*.shared.example.com'}]}", never},
		{stock.Ingresses, "spec: {rules: [{}]}", never},
		{stock.Ingresses, "spec: {defaultBackend: {}}", never},
		{stock.Ingresses, "spec: {tls: [{hosts: [bank.example.com]}]}", never},
		{stock.Ingresses, "metadata: {annotations: {meta.helm.sh/release-name: a, kcp.io/cluster: b, note: c}}", always},
		{stock.Ingresses, "metadata: {annotations: {cert-manager.io/issuer: a}}", withConsent},
		{stock.Ingresses, "metadata: {annotations: {nginx.ingress.kubernetes.io/server-alias: a}}", never},
		{stock.Claims, "spec: {volumeName: theirs}", never},
		{stock.StatefulSets, "{kind: StatefulSet, spec: {volumeClaimTemplates: [{spec: {volumeName: theirs}}]}}", never},
		{stock.Deployments, pod("volumes: [{hostPath: {path: /data/a}}]"), withConsent},
		{stock.Deployments, pod("volumes: [{hostPath: {path: /database}}]"), never},
		{stock.Deployments, pod("volumes: [{hostPath: {path: /data/../etc}}]"), never},
		{stock.Deployments, pod("volumes: [{projected: {sources: [{serviceAccountToken: {path: a}}]}}]"), never},
		{stock.Deployments, pod("tolerations: [{key: node.kubernetes.io/not-ready, effect: NoExecute}]"), always},
		{stock.Deployments, pod("tolerations: [{key: gpu}]"), withConsent},
		{stock.Deployments, pod("tolerations: [{operator: Exists}]"), never},
		{stock.Jobs, pod("priorityClassName: low"), withConsent},
		{stock.Jobs, pod("priorityClassName: system-node-critical"), never},
		{stock.CronJobs, "spec: {jobTemplate: {" + pod("nodeName: control-plane") + "}}", never},
	} {
		for level, terms := range []Terms{{}, consent} {
			_, err := terms.Shape(test.resource, "mine", parse(t, test.object))
			if refused := fault.ReasonOf(err, "") == NotAllowed; refused != (level < test.allowed) {
				t.Errorf("%s, with the consent %d: %v", test.object, level, err)
			}
		}
	}
}

func TestShape(t *testing.T) {
	got, err := Terms{}.Shape(stock.Jobs, "mine", parse(t, `{metadata: {uid: u, annotations: {example.com/order: x}}, spec: {
  ttlSecondsAfterFinished: 0,
  template: {spec: {serviceAccountName: admin, automountServiceAccountToken: true, containers: [{name: a}]}}}}`))
	want := parse(t, `{metadata: {uid: u, annotations: {}}, spec: {template: {metadata: {labels: {syncagent.kcp.io/workload: u}}, spec: {
  automountServiceAccountToken: false, securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
  containers: [{name: a, resources: {}, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}}}}`)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v\n%s", err, diff.Diff(want, got))
	}
}
