package loopback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
)

func get(ctx context.Context, transport *Transport, path string) (code int, body string, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://server"+path, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return 0, "", err
	}
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), errors.Join(err, response.Body.Close())
}

func TestTransport(t *testing.T) {
	type key struct{}
	ctx, leave := context.WithCancel(context.WithValue(t.Context(), key{}, "the page's"))
	defer leave()
	left := make(chan struct{})
	transport := &Transport{Header: http.Header{"Authorization": {"ann"}}}
	transport.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/redirect":
			http.Redirect(w, req, "/", http.StatusTemporaryRedirect)
		case "/panic":
			panic(http.ErrAbortHandler)
		case "/large":
			_, _ = w.Write(make([]byte, maxBytes/2+1)) // the reader gets the error too
		case "/watch":
			leave()
			<-req.Context().Done()
			close(left)
		default:
			_, _ = fmt.Fprint(w, req.Header.Get("Authorization"), req.Context().Value(key{}))
			req.Header.Del("Authorization") // as authentication does
		}
	})
	for range 2 {
		if _, body, err := get(ctx, transport, "/"); body != "ann<nil>" || err != nil {
			t.Errorf("got %q and %v", body, err)
		}
	}
	if code, _, err := get(ctx, transport, "/redirect"); code != http.StatusTemporaryRedirect || err != nil {
		t.Errorf("a redirect has given %d and %v", code, err)
	}
	if code, _, err := get(ctx, transport, "/panic"); code != http.StatusInternalServerError || err == nil {
		t.Errorf("a panic has given %d and %v", code, err)
	}
	for _, want := range []error{nil, ErrTooLarge} {
		if _, _, err := get(ctx, transport, "/large"); !errors.Is(err, want) {
			t.Errorf("a large answer has given %v, want %v", err, want)
		}
	}
	_, _, _ = get(ctx, transport, "/watch") // only its end matters
	<-left
}
