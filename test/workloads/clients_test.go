package workloads

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// testClients has an ordinary user, in a home workspace, do what people do with a cluster.
func testClients(t *testing.T, w *world) {
	f := w.newFleet(t)
	east := f.addTarget("east")
	f.Patch(east.url, `{spec: {allow: {ingressHosts: ["*.example.com"]}}}`).OK()
	ann := tenantOf(kit.NewClient(t, w.coppice.Home("ann").Config), "")
	for _, path := range []string{f.path, "root:nowhere"} {
		refuses(t, ann.coppice, "bind compute "+path, "no permission to use a Location of "+path)
	}
	ann.Get(deployments).Want(http.StatusNotFound)
	f.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: tenants},
  roleRef: {kind: ClusterRole, name: compute-user}, subjects: [{kind: User, name: ann}]}`).OK()
	kit.Contains(t, ann.coppice.Run("", "bind", "compute", f.path), "is ready, in the Location default")

	command := kit.NewCommand(t, "kubectl", ann.kubeconfig)
	kubectl := func(args string) string {
		t.Helper()
		return strings.Join(strings.Fields(command.Run("", strings.Fields(args)...)), " ")
	}
	kubectl("create deployment web --port 8080 --image " + image)
	for _, change := range []string{"scale deployment web --replicas 3", "set image deployment/web app=" + image + ":2",
		"rollout restart deploy/web"} {
		kubectl(change)
		kit.Contains(t, kubectl("rollout status deployment/web --timeout 1m"), "successfully rolled out")
		east.cluster.Get(east.place(ann, deployments+"/web")).Has(".status.updatedReplicas", "3").Has(available, "3")
	}
	kubectl("expose deployment web --port 80 --target-port 8080")
	east.cluster.AwaitCode(east.place(ann, services+"/web"), http.StatusOK)
	address := east.cluster.Get(east.place(ann, services+"/web")).Field(".spec.clusterIP")
	ann.Await(services+"/web", ".status.clusterIP", address)
	kubectl("create job once --image " + image)
	kubectl("wait --for condition=Complete job/once --timeout 1m")
	kubectl("create cronjob yearly --schedule @yearly --image " + image)
	kit.Contains(t, kubectl("get all -o wide"),
		"NAME READY UP-TO-DATE AVAILABLE AGE CONTAINERS IMAGES SELECTOR deployment.apps/web 3/3 3 3 ", "app "+image+":2 app=web",
		"NAME TYPE CLUSTER-IP EXTERNAL-IP PORT(S) AGE SELECTOR service/web ClusterIP "+address+" <none> 80/TCP",
		"job.batch/once Complete 1/1", "cronjob.batch/yearly @yearly <none> False 0")
	kit.Contains(t, kubectl("describe deployments,services,jobs,cronjobs"), "3 desired | 3 updated")
	kit.Contains(t, kubectl("explain deployment.spec.template.spec.containers.image"), "Container image name")
	refuses(t, command, "run bare --image "+image, "a workspace has no Pods")
	ann.Patch(deployments+"/web", "{spec: {selector: {matchLabels: {more: labels}}}}").Want(http.StatusUnprocessableEntity, "immutable")

	chart, helm := filepath.Join(kit.Root(), "examples", "workloads", "shop"), kit.NewCommand(t, "helm", ann.kubeconfig)
	helm.Run("", "install", "shop", chart, "--wait", "--timeout", "1m", "--set", "host=shop.example.com")
	ann.Get(deployments+"/shop").Has(available, "1")
	ann.Get(statefulSets+"/shop-db").Has(available, "1")
	helm.Run("", "upgrade", "shop", chart, "--wait", "--timeout", "1m", "--set", "host=shop.example.com,greeting=hi,replicas=2")
	east.cluster.Get(east.place(ann, deployments+"/shop")).Has(".spec.replicas", "2").Has(".status.updatedReplicas", "2")
	east.cluster.Await(east.place(ann, kit.ConfigMaps+"/shop"), ".data.GREETING", "hi")
	east.cluster.Get(east.place(ann, secrets)).Has(kit.Names, "shop") // and none of Helm's
	for url, spec := range map[string]string{
		statefulSets + "/shop-db": "serviceName: other", claims + "/shop-uploads": "accessModes: [ReadWriteMany]",
		jobs + "/once": "template: {spec: {containers: [{name: once, image: other}]}}",
	} {
		ann.Patch(url, "{spec: {"+spec+"}}").Want(http.StatusUnprocessableEntity, "immutable")
	}
	kit.Contains(t, kubectl("rollout status statefulset/shop-db"), "complete")
	kit.Contains(t, kubectl("get statefulsets,ingresses,pvc"), "shop-db 1/1", "<none> shop.example.com 80", "shop-uploads Bound volume",
		"1Gi RWO")
	kubectl("describe statefulsets,ingresses,pvc")
	helm.Run("", "uninstall", "shop", "--wait", "--timeout", "1m")
	east.cluster.Await(east.place(ann, secrets), kit.Names, "")
	// As in any cluster, a StatefulSet's data outlives it.
	east.cluster.Await(east.place(ann, claims), kit.Names, "data-shop-db-0")

	command.Run(kit.Deployment("applied", image, "", ""), "apply", "-f", "-")
	command.Run(kit.Deployment("applied", image+":2", "", ""), "apply", "-f", "-")
	kubectl("rollout status deployment/applied --timeout 1m")
	east.cluster.Get(east.place(ann, deployments+"/applied")).Has(".spec.template.spec.containers[0].image", image+":2")
}

func testFailures(t *testing.T, w *world) {
	f := w.newFleet(t)
	east := f.addTarget("east")
	n, bystander := f.newTenant("second"), f.newTenant("root")
	n.run("fine", "", "")
	for name, manifest := range map[string]string{
		"image":      kit.Deployment("image", kit.MissingImage, "", ""),
		"crash":      kit.Deployment("crash", kit.CrashingImage, "", ""),
		"scheduling": kit.Deployment("scheduling", image, "", "nodeSelector: {kind: none}"),
		"invalid":    kit.Deployment("invalid", image, "", "hostname: Not_A_Name"),
		"mount":      kit.Deployment("mount", image, kit.WaitLabel+": east", ""),
	} {
		n.Post(deployments, manifest).Has(".metadata.name", name)
	}
	n.awaitWarning("image", "ErrImagePull", kit.MissingImage+" is not found")
	n.awaitWarning("crash", "CrashLoopBackOff", "OOMKilled", "code 137")
	n.awaitWarning("scheduling", "FailedScheduling", "didn't match")
	n.awaitWarning("invalid", "Refused", "Not_A_Name")

	// A kubelet tells of some failures only by an event.
	pod := east.cluster.Await(east.place(n, "/api/v1/namespaces/default/pods?labelSelector=app=mount"), ".items[*].spec.nodeName", "node")
	east.cluster.Post(east.place(n, "/api/v1/namespaces/default/events"), fmt.Sprintf(
		"{metadata: {name: mount}, type: Warning, reason: FailedMount, message: no such disk, involvedObject: {kind: Pod, %s}}",
		"namespace: "+pod.Field(".items[0].metadata.namespace")+", name: "+pod.Field(kit.Names)+", uid: "+pod.Field(".items[0]"+uid))).OK()
	n.awaitWarning("mount", "FailedMount", "no such disk")

	sync := "workload sync east --agent-name " + east.agentName + " -o " + filepath.Join(t.TempDir(), "east.yaml")
	refuses(t, f.coppice, sync+" --quota podz=1", "podz", "standard resource")
	refuses(t, f.coppice, sync+" --apiexports kubernets", `did you mean "kubernetes"?`)
	f.Patch(east.url, `{spec: {namespaceQuota: {pods: "1"}}}`).OK()
	east.cluster.Await(east.place(n, "/api/v1/namespaces/default/resourcequotas/coppice-tenant"), ".status.hard.pods", "1")
	n.Post(deployments, kit.Deployment("quota", image, "", "")).OK()
	n.awaitWarning("quota", "FailedCreate", "exceeded quota")
	n.Get("/api/v1/events?fieldSelector=involvedObject.name=fine").Has(".items[*].message", "")
	bystander.Get("/api/v1/events").Has(".items[*].message", "")
}

func testAddedKind(t *testing.T, w *world) {
	f := w.newFleet(t)
	west := f.addTarget("west")
	crd := kit.CRD("Queue", "Namespaced", "size: {type: integer}")
	f.coppice.Run("", "export", "queues", "-f", kit.WriteFile(t, "crd.yaml", crd))
	f.Patch(west.url, "{spec: {supportedAPIExports: [{export: kubernetes}, {export: queues, path: root}]}}").
		Want(http.StatusUnprocessableEntity, "only the exports of its own workspace")
	f.coppice.Run("", "workload", "sync", "west", "--apiexports", "kubernetes,queues", "--kubeconfig-only")
	const state = `.status.syncedResources[?(@.resource=="queues")].state`
	f.Await(west.url, state, "Incompatible")

	f.newTenant("root").run("web", "", "") // which has no need of the kind
	n := f.newWorkspace("second")
	refuses(t, n.coppice, "bind compute "+f.path+" --apiexports kubernetes,queues --timeout 1s", "serves this workspace's APIs")
	n.Await(namespace, scheduled, "Unschedulable")
	const queues = "/apis/example.io/v1/namespaces/default/queues"
	n.Post(queues, "{apiVersion: example.io/v1, kind: Queue, metadata: {name: a}, spec: {size: 3}}").OK()
	west.cluster.Post(kit.CRDs, crd).OK()
	f.Await(west.url, state, "Accepted")
	west.cluster.Await(west.place(n, queues+"/a"), ".spec.size", "3")
}
