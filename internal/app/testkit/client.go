package testkit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"
)

// Client sends plain HTTP requests below a config's URL. Bodies are written as YAML and sent as JSON.
type Client struct {
	T      testing.TB
	Config *rest.Config

	http   *http.Client
	header http.Header
}

// NewClient returns a client that fails the test if a request cannot be sent.
func NewClient(t testing.TB, config *rest.Config) *Client {
	t.Helper()
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	return &Client{T: t, Config: config, http: client, header: http.Header{}}
}

// With returns a client that also sends a header.
func (c *Client) With(header, value string) *Client {
	next := *c
	next.header = c.header.Clone()
	next.header.Add(header, value)
	return &next
}

// At returns the same user's client for another path on the server, such as "/clusters/root".
func (c *Client) At(prefix string) *Client {
	host, _, _ := strings.Cut(strings.TrimPrefix(c.Config.Host, "https://"), "/")
	return c.AtURL("https://" + host + prefix)
}

// AtURL is At for a whole URL.
func (c *Client) AtURL(url string) *Client {
	next := *c
	next.Config = rest.CopyConfig(c.Config)
	next.Config.Host = url
	return &next
}

// In is At for a workspace's path or id.
func (c *Client) In(workspace string) *Client { return c.At("/clusters/" + workspace) }

func (c *Client) send(method, path, contentType string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(c.T.Context(), method, c.Config.Host+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = c.header.Clone()
	if body != nil {
		req.Header.Set("Content-Type", contentType)
	}
	return c.http.Do(req)
}

// Try sends a body as it is. It suits goroutines, and servers that may be down.
func (c *Client) Try(method, path, contentType string, body []byte) (*Response, error) {
	answer, err := c.send(method, path, contentType, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	content, err := io.ReadAll(answer.Body)
	return &Response{
		t: c.T, request: method + " " + c.Config.Host + path, Code: answer.StatusCode, Header: answer.Header, Body: content,
	}, err
}

// Do sends a request. An empty body is none.
func (c *Client) Do(method, path, contentType, body string) *Response {
	c.T.Helper()
	var encoded []byte
	if body != "" {
		encoded = JSON(c.T, body)
	}
	response, err := c.Try(method, path, contentType, encoded)
	if err != nil {
		c.T.Fatalf("%s %s: %v", method, path, err)
	}
	return response
}

// JSON converts YAML.
func JSON(t testing.TB, text string) []byte {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatalf("the test's YAML is malformed: %v\n%s", err, text)
	}
	return encoded
}

// Get sends a GET.
func (c *Client) Get(path string) *Response {
	c.T.Helper()
	return c.Do(http.MethodGet, path, "", "")
}

// Post sends a POST.
func (c *Client) Post(path, body string) *Response {
	c.T.Helper()
	return c.Do(http.MethodPost, path, "application/json", body)
}

// Put sends a PUT.
func (c *Client) Put(path, body string) *Response {
	c.T.Helper()
	return c.Do(http.MethodPut, path, "application/json", body)
}

// Patch sends a merge patch.
func (c *Client) Patch(path, body string) *Response {
	c.T.Helper()
	return c.Do(http.MethodPatch, path, string(types.MergePatchType), body)
}

// Delete sends a DELETE.
func (c *Client) Delete(path string) *Response {
	c.T.Helper()
	return c.Do(http.MethodDelete, path, "", "")
}

// Create posts a manifest to the URL that discovery gives for its kind. The namespace defaults to "default".
func (c *Client) Create(manifest string) *Response {
	c.T.Helper()
	var obj metav1.PartialObjectMetadata
	if err := json.Unmarshal(JSON(c.T, manifest), &obj); err != nil {
		c.T.Fatal(err)
	}
	url := path.Join("/apis", obj.APIVersion)
	if !strings.Contains(obj.APIVersion, "/") {
		url = path.Join("/api", obj.APIVersion)
	}
	var list metav1.APIResourceList
	c.Get(url).OK().Into(&list)
	i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool {
		return r.Kind == obj.Kind && !strings.Contains(r.Name, "/")
	})
	if i < 0 {
		c.T.Fatalf("%s%s has no kind %s", c.Config.Host, url, obj.Kind)
	}
	if namespace := obj.Namespace; list.APIResources[i].Namespaced {
		if namespace == "" {
			namespace = metav1.NamespaceDefault
		}
		url = path.Join(url, "namespaces", namespace)
	}
	return c.Post(path.Join(url, list.APIResources[i].Name), manifest)
}

// Await waits until a JSONPath of the object at path has the wanted value, and returns that answer.
func (c *Client) Await(path, field, want string) (response *Response) {
	c.T.Helper()
	Eventually(c.T, func() error {
		response = c.Get(path)
		if response.Code != http.StatusOK || response.Field(field) != want {
			return fmt.Errorf("want %s = %q in %s", field, want, response)
		}
		return nil
	})
	return response
}

// AwaitCode waits until a GET of path has the status code.
func (c *Client) AwaitCode(path string, code int) {
	c.T.Helper()
	Eventually(c.T, func() error {
		if response := c.Get(path); response.Code != code {
			return fmt.Errorf("want %d from %s", code, response)
		}
		return nil
	})
}

// Response is a whole answer. Its checks fail the test at once, and return it for the next check.
type Response struct {
	Code   int
	Header http.Header
	Body   []byte

	t       testing.TB
	request string
}

func (r *Response) String() string { return fmt.Sprintf("%s: %d %.3000s", r.request, r.Code, r.Body) }

// OK demands a 2xx.
func (r *Response) OK() *Response {
	r.t.Helper()
	if r.Code/100 != 2 {
		r.t.Fatalf("want success from %s", r)
	}
	return r
}

// Want demands a status code, and texts in the message of the Status, or else in the body.
func (r *Response) Want(code int, texts ...string) *Response {
	r.t.Helper()
	haystack := string(r.Body)
	if status := (metav1.Status{}); json.Unmarshal(r.Body, &status) == nil && status.Kind == "Status" {
		haystack = status.Message
	}
	if r.Code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(haystack, text) }) {
		r.t.Fatalf("want %d with %q from %s", code, texts, r)
	}
	return r
}

// Into decodes the body.
func (r *Response) Into(value any) {
	r.t.Helper()
	if err := json.Unmarshal(r.Body, value); err != nil {
		r.t.Fatalf("%v in %s", err, r)
	}
}

// Field evaluates a JSONPath as kubectl does, such as ".status.phase" or ".items[*].metadata.name". What is missing is "".
func (r *Response) Field(field string) string {
	r.t.Helper()
	var content any
	r.Into(&content)
	var out strings.Builder
	query := jsonpath.New("").AllowMissingKeys(true)
	err := query.Parse("{" + field + "}")
	if err == nil {
		err = query.Execute(&out, content)
	}
	if err != nil {
		r.t.Fatalf("%s: %v in %s", field, err, r)
	}
	return out.String()
}

// Has demands success, and the value of a Field.
func (r *Response) Has(field, want string) *Response {
	r.t.Helper()
	if got := r.OK().Field(field); got != want {
		r.t.Fatalf("%s is %q, want %q, in %s", field, got, want, r)
	}
	return r
}

// Figure demands success, and reads the number that follows a label at the start of a line, as in /metrics.
func (r *Response) Figure(label string) float64 {
	r.t.Helper()
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(label) + ` (\S+)$`).FindSubmatch(r.OK().Body)
	if match == nil {
		r.t.Fatalf("there is no %s in %s", label, r)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	Must(r.t, err)
	return value
}

// Names is the Field of a list's names.
const Names = ".items[*].metadata.name"

// Condition returns the Field of one part of a condition, such as "status" or "reason".
func Condition(conditionType, part string) string {
	return fmt.Sprintf(`.status.conditions[?(@.type==%q)].%s`, conditionType, part)
}

// Annotation returns the Field of an annotation.
func Annotation(key string) string {
	return ".metadata.annotations." + strings.ReplaceAll(key, ".", `\.`)
}

// Label returns the Field of a label.
func Label(key string) string { return ".metadata.labels." + strings.ReplaceAll(key, ".", `\.`) }
