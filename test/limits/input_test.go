package limits

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	applyType = "application/apply-patch+yaml"
	patchType = "application/json-patch+json"
	anything  = `free: {type: object, x-kubernetes-preserve-unknown-fields: true}`
)

func nested(levels int) string {
	return strings.Repeat(`{"a":`, levels) + "1" + strings.Repeat("}", levels)
}

func TestLongURLsAndHeaders(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Get(kit.ConfigMaps+"/"+strings.Repeat("a", 9000)).Want(http.StatusRequestURITooLong, "path has", "limit is 8192")
	ws.Get(kit.ConfigMaps+"?x="+strings.Repeat("a", 140_000)).Want(http.StatusRequestURITooLong, "query has", "limit is 131072")
	ws.In("root"+strings.Repeat(":a", 24)).Get(kit.ConfigMaps).Want(http.StatusBadRequest, "at most 24 segments")

	names := func(count int) string { return strings.Repeat(strings.Repeat("n", 63)+"%2C", count-1) + "last" }
	ws.Get(kit.ConfigMaps + "?labelSelector=name+in+(" + names(1000) + ")").OK()
	ws.Get(kit.ConfigMaps+"?labelSelector=name+in+("+names(1001)+")").Want(http.StatusBadRequest, "labelSelector has 1001 terms and values")
	ws.Get(kit.ConfigMaps+"?fieldSelector="+strings.Repeat("metadata.name!=a,", 1000)).Want(http.StatusBadRequest, "fieldSelector has 1001")

	// An HTTP/2 client learns the limit from the server, and does not send such a request.
	config := kit.OwnConnection(ws.Client.Config)
	config.NextProtos = []string{"http/1.1"}
	plain := kit.NewClient(t, config)
	plain.With("X-Padding", strings.Repeat("a", 100_000)).Get(kit.ConfigMaps).OK()
	plain.With("X-Padding", strings.Repeat("a", 1<<20+8192)).Get(kit.ConfigMaps).Want(http.StatusRequestHeaderFieldsTooLarge)
}

func TestLargeBodies(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "text: {type: string}")).OK()
	withText := func(bytes int) *kit.Response {
		return send(ws.Client, http.MethodPost, things, jsonType, thing(fmt.Sprintf(`{"text": %q}`, strings.Repeat("x", bytes))))
	}
	withText(1400 << 10).OK()
	withText(2<<20).Want(http.StatusRequestEntityTooLarge, "limit is 1572864")
	withText(3<<20).Want(http.StatusRequestEntityTooLarge, "limit is 3145728")
}

func TestDeepNesting(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster", anything)).OK()
	const refusal = "nested more than 1000 levels"
	created := send(ws.Client, http.MethodPost, things, jsonType, thing(`{"free": `+nested(900)+`}`)).OK()
	deep := things + "/" + created.Field(".metadata.name")
	send(ws.Client, http.MethodPut, deep, jsonType, string(created.Body)).OK()
	send(ws.Client, http.MethodPost, things, jsonType, thing(`{"free": {"text": "\"`+strings.Repeat("[{", 5000)+`"}}`)).OK()

	send(ws.Client, http.MethodPost, things, jsonType, thing(`{"free": `+nested(1000)+`}`)).Want(http.StatusBadRequest, refusal)
	send(ws.Client, http.MethodPost, things, jsonType, strings.Repeat("[", 3_000_000)).Want(http.StatusBadRequest, refusal)
	send(ws.Client, http.MethodPost, things, "application/yaml", "spec:\n"+strings.Repeat("- ", 2000)+"a").Want(http.StatusBadRequest,
		refusal)
	send(ws.Client, http.MethodPost, things, "application/yaml", strings.Repeat("[", 3_000_000)).Want(http.StatusBadRequest,
		"exceeded max depth")
	send(ws.Client, http.MethodPatch, deep+"?fieldManager=a", applyType, "spec: "+nested(2000)).Want(http.StatusBadRequest, refusal)
	send(ws.Client, http.MethodPatch, deep, patchType, `[{"op": "replace", "path": "/spec/free`+
		strings.Repeat("/a", 900)+`", "value": `+nested(900)+`}]`).
		Want(http.StatusBadRequest, refusal)
	send(ws.Client, http.MethodPost, things, "application/cbor", "\xa0").Want(http.StatusUnsupportedMediaType)

	// These are the numbers of spec.versions.schema.openAPIV3Schema, and then of "not" again and again.
	fields := append([]protowire.Number{2, 7, 4, 1}, slices.Repeat([]protowire.Number{28}, 500_000)...)
	var backwards []byte
	for _, number := range slices.Backward(fields) {
		head := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(len(backwards)))
		slices.Reverse(head)
		backwards = append(backwards, head...)
	}
	slices.Reverse(backwards)
	envelope, err := (&runtime.Unknown{
		TypeMeta: runtime.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}, Raw: backwards,
	}).Marshal()
	kit.Must(t, err)
	send(ws.Client, http.MethodPost, kit.CRDs, runtime.ContentTypeProtobuf, "k8s\x00"+string(envelope)).Want(http.StatusBadRequest, refusal)
}

func TestAliasesAndCopiesCannotMultiply(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster", anything)).OK()
	apply := func(free string) *kit.Response {
		return send(ws.Client, http.MethodPatch, things+"/a?fieldManager=a", applyType,
			"{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}, spec: {free: {"+free+"}}}")
	}
	apply(`base: &base {size: 1}, copy: {<<: *base}`).Has(".spec.free.copy.size", "1")

	const refusal = "with its aliases written out"
	apply(`a: &a `+strings.Repeat("x", 100_000)+`, b: [`+strings.Repeat("*a, ", 1000)+`]`).Want(http.StatusRequestEntityTooLarge, refusal)
	laughs := "l0: &l0 [ha]"
	for i := range 30 {
		laughs += fmt.Sprintf(", l%d: &l%[1]d [*l%d, *l%[2]d]", i+1, i)
	}
	apply(laughs).Want(http.StatusRequestEntityTooLarge, refusal)
	apply(`a: &a [*a]`).Want(http.StatusBadRequest)

	var copies []string
	for i := range 22 {
		copies = append(copies, fmt.Sprintf(`{"op": "copy", "from": "/spec/free", "path": "/spec/free/c%d"}`, i))
	}
	send(ws.Client, http.MethodPatch, things+"/a", patchType, "["+strings.Join(copies, ",")+"]").Want(http.StatusUnprocessableEntity)
	send(ws.Client, http.MethodPatch, things+"/a", patchType, "["+strings.Join(copies[:3], ",")+"]").OK()
}

func TestLargeSchemasAndPolicies(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	rules := func(count int) string {
		return kit.CRD("Thing", "Cluster", `size: {type: integer, x-kubernetes-validations: [`+
			strings.Repeat(`{rule: "self > 0"},`, count)+`]}`)
	}
	ws.Post(kit.CRDs, rules(2001)).Want(http.StatusUnprocessableEntity, "2001 validation rules", "limit is 2000")
	ws.Post(kit.CRDs, strings.Replace(rules(0), "versions: [", "versions: ["+strings.Repeat("{name: v2},", 100), 1)).Want(
		http.StatusUnprocessableEntity, "at most 100")
	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster",
		`texts: {type: array, items: {type: string}, x-kubernetes-validations: [{rule: "self.all(a, self.all(b, a != b))"}]}`)).
		Want(http.StatusUnprocessableEntity, "estimated rule cost exceeds budget")

	ws.Post(registration+"validatingadmissionpolicies", policy("many", strings.Repeat(`{expression: "true"},`, 1001))).
		Want(http.StatusUnprocessableEntity, "at most 1000 CEL expressions")
	ws.Post(registration+"validatingwebhookconfigurations", `{metadata: {name: many}, webhooks: [`+strings.Repeat("{name: a},", 1001)+`]}`).
		Want(http.StatusUnprocessableEntity, "at most 1000")
}

// policy is for the ConfigMap of the same name. Its validations are YAML.
func policy(name, validations string) string {
	return fmt.Sprintf(`{metadata: {name: %s}, spec: {validations: [%s],
  matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps],
      resourceNames: [%[1]s]}]}}}`, name, validations)
}

func TestCELCannotFillTheMemory(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const tooLarge, tooCostly = "more than 3145728 bytes", "cost limit exceeded"
	cases := []struct{ expression, refusal string }{
		{`'%.2f %s 100%%.12345'.format([1.0, [1, 2]]) == '1.00 [1, 2] 100%.12345'`, ""},
		{`'aXbX'.replace('X', '--', 1) == 'a--bX' && ['a', 'b'].join('-') == 'a-b' && ['a', 'b'].join() == 'ab'`, ""},
		{`[[1], [2]].flatten() == [1, 2] && dyn([1, 2]).flatten(3) == [1, 2] && object.data.text.replace('x', 'yy').size() == 20000`, ""},
		{`'%.999999f'.format([1.0]) != ''`, "precision 999999 is more than 999"},
		{`('%.' + '999999e').format([1.0]) != ''`, "precision 999999 is more than 999"},
		{`'%s'.format([lists.range(1000).map(i, object.data.text)]) != ''`, tooLarge},
		{`lists.range(2000).map(i, '%s'.format([object.data.text])).size() > 0`, tooCostly},
		{`object.data.text.replace('x', object.data.text) != ''`, tooLarge},
		{`lists.range(2000).map(i, 'x'.replace('x', object.data.text)).size() > 0`, tooCostly},
		{`object.data.text.split('').join(object.data.text) != ''`, tooLarge},
		{`[lists.range(2000)].all(row, row.map(i, row).flatten().size() > 0)`, tooLarge},
		{`[lists.range(2000)].all(row, row.all(a, row.all(b, object.data.text.contains('x'))))`, tooCostly},
	}
	if !raceDetector { // under it, a million steps outlast the request
		cases = append(cases, struct{ expression, refusal string }{
			`[lists.range(2000)].all(row, row.all(a, row.all(b, a + b >= 0)))`, tooCostly,
		})
	}
	for i, c := range cases {
		name := fmt.Sprint("p", i)
		ws.Post(registration+"validatingadmissionpolicies", policy(name, fmt.Sprintf("{expression: %q}", c.expression))).OK()
		ws.Post(registration+"validatingadmissionpolicybindings",
			fmt.Sprintf(`{metadata: {name: %s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`, name)).OK()
		if answer := ws.Post(kit.ConfigMaps, sized(name, 10_000)); c.refusal == "" {
			answer.OK()
		} else {
			answer.Want(http.StatusUnprocessableEntity, c.refusal)
		}
	}

	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster",
		`pattern: {type: string, maxLength: 20, x-kubernetes-validations: [{rule: "self.format([1.0]) != ''"}]}`)).OK()
	ws.Post(things, thing(`{"pattern": "%.3f"}`)).OK()
	ws.Post(things, thing(`{"pattern": "%.999999f"}`)).Want(http.StatusUnprocessableEntity, "precision 999999 is more than 999")
}

func TestMistakesNeitherFillNorLeakIntoTheLog(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	root := server.Admin
	const secret = "80085531"
	root.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "password: {type: string}")).OK()
	root.Post(things, thing(`{"password": `+secret+`}`)).Want(http.StatusUnprocessableEntity)
	send(root, http.MethodPatch, kit.Namespaces+"/default/secrets/a?fieldManager=a", applyType,
		`{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: `+
			secret+`}}`).Want(http.StatusInternalServerError, secret)
	stranger := rest.AnonymousClientConfig(root.Config)
	stranger.BearerToken = "wrong"
	const attempts = 300
	client := kit.NewClient(t, stranger)
	for range attempts {
		client.Get(kit.ConfigMaps).Want(http.StatusUnauthorized)
	}

	kit.Must(t, server.Stop(syscall.SIGTERM))
	log := server.Log()
	kit.Contains(t, log, "failed to update managedFields", "failed to create typed", "Serving securely")
	if lines := strings.Count(log, "Unable to authenticate"); strings.Contains(log, secret) || lines == 0 || lines > attempts/3 {
		t.Errorf("the log has the secret, or %d lines for %d wrong tokens", lines, attempts)
	}
}

func TestABodyOfEmptyPartsIsRefused(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const url, refusal = registration + "validatingwebhookconfigurations", "MiB to decode"
	send(ws.Client, http.MethodPost, url, jsonType, `{"webhooks": [`+strings.Repeat("{},", 900_000)+
		`{}]}`).Want(http.StatusRequestEntityTooLarge, refusal)
	kind := runtime.TypeMeta{APIVersion: "admissionregistration.k8s.io/v1", Kind: "ValidatingWebhookConfiguration"}
	envelope, err := (&runtime.Unknown{TypeMeta: kind, Raw: []byte(strings.Repeat("\x12\x00", 1_400_000))}).Marshal()
	kit.Must(t, err)
	send(ws.Client, http.MethodPost, url, runtime.ContentTypeProtobuf, "k8s\x00"+string(envelope)).Want(http.StatusRequestEntityTooLarge,
		refusal)
}
