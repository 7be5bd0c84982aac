package kinds

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// answer maps the path of each value, such as ".body.metadata.name", to its JSON.
type answer map[string]string

func decodeAnswer(t *testing.T, response *kit.Response) (content map[string]any) {
	t.Helper()
	body := response.Body
	if strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		typed, _, err := deserializer.Decode(body, nil, nil)
		kit.Must(t, err)
		body, err = json.Marshal(typed)
		kit.Must(t, err)
	}
	if yaml.Unmarshal(body, &content) != nil {
		return map[string]any{"text": string(body)}
	}
	return content
}

// flatten leaves out what no two servers can have in common.
func flatten(t *testing.T, value any) answer {
	t.Helper()
	encoded, err := json.Marshal(value)
	kit.Must(t, err)
	var plain any
	kit.Must(t, json.Unmarshal(encoded, &plain))
	flat := answer{}
	flat.add("", plain)
	return flat
}

var (
	volatileField = regexp.MustCompile(`\.(metadata\.(resourceVersion|continue)|status\.token)$`)
	volatileText  = regexp.MustCompile(strings.Join([]string{
		`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`, // UIDs
		`20[2-9]\d-\d\d-\d\dT[\d:.]+Z`,              // times since 2020; those in the cases are older
		`^(\d+m)?\d+s$`,                             // ages
		`generated-[a-z0-9]{5}`,
		`in scheme "[^"]*"`,
		`Key: [^,]*`, // in etcd
	}, "|"))
)

func (a answer) add(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		tidy(value)
		for key, inner := range value {
			a.add(path+"."+key, inner)
		}
		if len(value) == 0 {
			a[path] = "{}"
		}
	case []any:
		for i, inner := range value {
			a.add(fmt.Sprintf("%s[%d]", path, i), inner)
		}
		if len(value) == 0 {
			a[path] = "[]"
		}
	case string:
		a[path] = fmt.Sprintf("%q", volatileText.ReplaceAllString(value, "*"))
		if value != "" && volatileField.MatchString(path) {
			a[path] = "*"
		}
	default:
		a[path] = fmt.Sprint(value)
	}
}

// tidy removes the workspace's id from an object, and orders the lists whose order is an accident.
func tidy(object map[string]any) {
	if annotations, ok := object["annotations"].(map[string]any); ok {
		delete(annotations, "internal.kcp.io/trusted-webhooks")
		delete(annotations, "kcp.io/cluster")
		if len(annotations) == 0 {
			delete(object, "annotations")
		}
	}
	if managers, ok := object["managedFields"].([]any); ok {
		// kube-apiserver's own controllers are clients, and those of Coppice are not.
		managers = slices.DeleteFunc(managers, func(m any) bool { return m.(map[string]any)["manager"] == "kube-apiserver" })
		object["managedFields"] = inOrder(managers, "manager", "operation", "subresource", "apiVersion")
	}
	for _, key := range []string{"resourceRules", "nonResourceRules"} {
		if rules, ok := object[key].([]any); ok && object["incomplete"] != nil { // of a rules review
			object[key] = inOrder(rules, "verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs")
		}
	}
	details, _ := object["details"].(map[string]any)
	if causes, ok := details["causes"].([]any); ok && object["reason"] == "Invalid" {
		// The message repeats the causes, of which Kubernetes reports some twice.
		details["causes"] = inOrder(causes, "field", "message")
		object["message"], _, _ = strings.Cut(object["message"].(string), ": ")
	}
}

func inOrder(items []any, keys ...string) []any {
	identity := func(item any) (text string) {
		for _, key := range keys {
			text += fmt.Sprintln(item.(map[string]any)[key])
		}
		return text
	}
	slices.SortFunc(items, func(a, b any) int { return strings.Compare(identity(a), identity(b)) })
	return slices.CompactFunc(items, func(a, b any) bool { return identity(a) == identity(b) })
}
