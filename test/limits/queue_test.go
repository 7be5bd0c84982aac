package limits

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// The server has two cores' worth of seats, whatever the machine.
func TestAFloodGets429AndNobodyElseDoes(t *testing.T) {
	t.Setenv("GOMAXPROCS", "2")
	server := kit.StartProcess(t, kit.Users(t, "flo", "ned"))
	home, neighbour := server.Home("flo"), server.Home("ned")
	// The flood is spread over workspaces, none of which gets enough of it to be refused by itself.
	var flooded []*kit.Client
	for i := range 25 {
		ws := home.CreateChild(fmt.Sprint("w", i), "")
		ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster",
			`numbers: {type: array, maxItems: 200, items: {type: integer},
    x-kubernetes-validations: [{rule: "self.all(a, self.all(b, a + b >= 0))"}]}`)).OK()
		flooded = append(flooded, ws)
	}
	costly := thing(`{"numbers": [` + strings.Repeat("1,", 199) + `1]}`)

	var served atomic.Int64
	var refusal atomic.Pointer[kit.Response]
	for _, ws := range slices.Repeat(flooded, 4) {
		go func() {
			for {
				response, err := ws.Try(http.MethodPost, things, jsonType, []byte(costly))
				switch {
				case err != nil: // the test has ended
					return
				case response.Code == http.StatusTooManyRequests:
					refusal.Store(response)
					time.Sleep(100 * time.Millisecond) // a tenth of what it has been asked to wait
				default:
					served.Add(1)
				}
			}
		}()
	}
	kit.Eventually(t, func() error {
		if refusal.Load() == nil {
			return fmt.Errorf("the flood has not been refused")
		}
		return nil
	})
	if after := refusal.Load().Want(http.StatusTooManyRequests, "too many requests for this workspace",
		"its share").Header.Get("Retry-After"); after != "1" {
		t.Errorf("Retry-After is %q", after)
	}

	// Behind the flood's line, each of the neighbour's writes would wait for some 24 of the flood's.
	const writes = 40
	before := served.Load()
	writeInParallel(t, neighbour, 1, writes)
	if passed := served.Load() - before; passed > 4*writes {
		t.Errorf("%d of the flood's requests were served during %d of the neighbour's", passed, writes)
	}
	writeInParallel(t, neighbour, 16, 5)
	flooded[0].Get(kit.ConfigMaps).OK()
	send(server.Master.In("user:flo:w0"), http.MethodPost, things, jsonType, costly).OK()
	metrics := server.Master.Get("/metrics")
	for _, name := range []string{"coppice_queue_refused_total", "coppice_queue_wait_seconds_count", "coppice_queue_waiting"} {
		if metrics.Figure(name) == 0 {
			t.Errorf("%s is 0", name)
		}
	}
}

// writeInParallel fails the test unless every create succeeds.
func writeInParallel(t *testing.T, c *kit.Client, writers, each int) {
	t.Helper()
	var group errgroup.Group
	for range writers {
		group.Go(func() error {
			for range each {
				if response, err := c.Try(http.MethodPost, kit.ConfigMaps, jsonType,
					[]byte(`{"metadata": {"generateName": "c-"}}`)); err != nil {
					return err
				} else if response.Code != http.StatusCreated {
					return fmt.Errorf("want 201 from %s", response)
				}
			}
			return nil
		})
	}
	kit.Must(t, group.Wait())
}

// The webhook answers only when all the writes have reached it, and it has called back for each.
func TestWritesThatWaitForAWebhookHoldNoSeat(t *testing.T) {
	t.Parallel()
	const writers = 60
	ws := newSpace(t)
	var arrived sync.WaitGroup
	arrived.Add(writers)
	// A webhook that calls back 60 times at once would be a flood of its own, so it makes one call at a time.
	var inTurn sync.Mutex
	callBack := func(req *http.Request, review *admissionv1.AdmissionReview) error {
		if err := json.NewDecoder(req.Body).Decode(review); err != nil {
			review.Request = &admissionv1.AdmissionRequest{}
			return err
		}
		inTurn.Lock()
		defer inTurn.Unlock()
		nested, err := ws.Try(http.MethodPost, kit.Namespaces+"/other/configmaps", jsonType, []byte(sized(review.Request.Name, 1)))
		if err == nil && nested.Code != http.StatusCreated {
			return fmt.Errorf("want 201 from %s", nested)
		}
		return err
	}
	hook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		if err := callBack(req, &review); err != nil {
			t.Errorf("the webhook's own write failed: %v", err)
		}
		arrived.Done()
		arrived.Wait()
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if err := json.NewEncoder(w).Encode(review); err != nil {
			t.Errorf("the webhook cannot answer: %v", err)
		}
	}))
	defer hook.Close()
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw}))
	ws.Post(kit.Namespaces, `{metadata: {name: other}}`).OK()
	ws.Post(registration+"validatingwebhookconfigurations",
		fmt.Sprintf(`{metadata: {name: slow}, webhooks: [{name: slow.example.io, sideEffects: None,
  admissionReviewVersions: [v1], timeoutSeconds: 30, clientConfig: {url: %q, caBundle: %s},
      namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]}]}`, hook.URL, authority)).OK()
	writeInParallel(t, ws.Client, writers, 1)
}

func TestSlowBodiesHoldNoSeat(t *testing.T) {
	t.Parallel()
	server := coppicetest.Start(t)
	config, master := server.Config("root"), kit.NewClient(t, server.MasterConfig(""))
	client, err := rest.HTTPClientFor(config)
	kit.Must(t, err)
	var (
		senders errgroup.Group
		rests   []*io.PipeWriter
	)
	for range 60 {
		body, rest := io.Pipe()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, config.Host+kit.ConfigMaps, body)
		kit.Must(t, err)
		request.Header.Set("Content-Type", jsonType)
		senders.Go(func() error {
			response, err := client.Do(request)
			if err == nil && response.StatusCode != http.StatusCreated {
				return fmt.Errorf("a slow body got %s", response.Status)
			} else if err != nil {
				return err
			}
			return response.Body.Close()
		})
		_, err = io.WriteString(rest, `{"metadata": `)
		kit.Must(t, err)
		rests = append(rests, rest)
	}
	writeInParallel(t, kit.NewClient(t, config), 16, 2)
	kit.Eventually(t, func() error {
		if metrics := master.Get("/metrics"); metrics.Figure("coppice_queue_executing")+metrics.Figure("coppice_queue_waiting") > 0 {
			return fmt.Errorf("%v requests hold a seat", metrics.Figure("coppice_queue_executing"))
		}
		return nil
	})
	for _, rest := range rests {
		_, err := io.WriteString(rest, `{"generateName": "slow-"}}`)
		kit.Must(t, err)
		kit.Must(t, rest.Close())
	}
	kit.Must(t, senders.Wait())
}
