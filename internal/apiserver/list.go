package apiserver

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/klog/v2"

	"github.com/klauspost/compress/gzip"

	"github.com/coppice-dev/coppice/internal/apiserver/listjoin"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// parts runs an upstream handler, which would hold a whole collection, for one part of it after another.
// It is the handler's ResponseWriter. A collection that has only one part goes straight to the client.
type parts struct {
	client http.ResponseWriter
	req    *http.Request
	serve  http.HandlerFunc
	place  object.Place
	spent  object.TableSpent
	// split is set once the handler answers into last.
	split bool
	last  response
}

type response struct {
	header http.Header
	code   int
	body   bytes.Buffer
	// expected is the length of the part before, which saves growing the body step by step.
	expected int
	// items is nil unless they have been kept out of the body.
	items *object.Answer
}

func (r *response) size() int64 {
	size := r.body.Cap()
	if r.items != nil {
		for _, piece := range r.items.Items() {
			size += cap(piece)
		}
	}
	return int64(size)
}

func (r *response) addTo(joiner listjoin.Joiner, out io.Writer, last bool) error {
	if r.items == nil {
		return joiner.Add(out, r.body.Bytes(), last)
	}
	err := joiner.(listjoin.Splicer).Splice(out, r.body.Bytes(), r.items.Items(), last)
	if err == nil { // or the connection may still be reading them
		r.items.Recycle()
	}
	return err
}

func newParts(w http.ResponseWriter, req *http.Request) *parts {
	p := &parts{client: w}
	p.req = req.WithContext(req.Context())
	p.req.Header = maps.Clone(req.Header)
	target := object.TargetFrom(req.Context())
	target.Place, target.TableSpent = &p.place, &p.spent
	return p
}

// keepAnswers has the handler answer into last from now on, and without compression.
func (p *parts) keepAnswers() {
	p.split, p.last = true, response{header: http.Header{}}
	p.req.Header.Del("Accept-Encoding")
}

// noteSplit tells the audit log that it gets only the last part.
func (p *parts) noteSplit() {
	if ctx := p.req.Context(); audit.AuditContextFrom(ctx).GetEventLevel().GreaterOrEqual(auditinternal.LevelRequestResponse) {
		audit.AddAuditAnnotation(ctx, "audit.k8s.io/truncated", "true")
	}
}

func (p *parts) Header() http.Header {
	if p.split {
		return p.last.header
	}
	return p.client.Header()
}

func (p *parts) WriteHeader(code int) {
	p.last.code = code
	if !p.split {
		p.client.WriteHeader(code)
	}
}

func (p *parts) Write(content []byte) (int, error) {
	if p.split {
		if p.last.body.Len() == 0 {
			p.last.body.Grow(p.last.expected + p.last.expected/16)
		}
		return p.last.body.Write(content)
	}
	return p.client.Write(content)
}

// next runs the handler again, and reports whether it has succeeded.
func (p *parts) next() bool {
	expected := p.last.body.Len()
	p.last = response{header: http.Header{}, expected: expected}
	accounting.From(p.req.Context()).Memory.Keep(0)
	p.serve(p, p.req)
	if p.split {
		object.TargetFrom(p.req.Context()).Answer.Reset()
	}
	return p.last.code == http.StatusOK
}

// passOn gives the client the last part's answer as its own.
func (p *parts) passOn() {
	maps.Copy(p.client.Header(), p.last.header)
	p.client.WriteHeader(p.last.code)
	_, _ = p.client.Write(p.last.body.Bytes()) // it fails only if the client has left
}

type partLister struct {
	rest.Lister
	parts *parts
}

func (l partLister) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	list, err := l.Lister.List(ctx, options)
	p := l.parts
	if p.place.More && !p.split {
		p.keepAnswers()
		p.noteSplit()
	}
	if answer := object.TargetFrom(ctx).Answer; p.split && answer != nil && answer.JSON && !asksForTable(p.req) {
		p.last.items = answer.TakeItems()
	}
	return list, err
}

// streamList answers as the upstream handler would, but holds only one part at a time.
func streamList(lister rest.Lister, watcher rest.Watcher, scope *handlers.RequestScope) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		p := newParts(w, req)
		p.serve = handlers.ListResource(partLister{lister, p}, watcher, scope, false, minWatchTimeout)
		switch succeeded := p.next(); {
		case !p.split:
		case !succeeded:
			p.passOn()
		default:
			p.send(req)
		}
	}
}

// send joins the parts, of which the first is at hand.
func (p *parts) send(req *http.Request) {
	claim, mediaType := accounting.From(req.Context()).Memory, p.last.header.Get("Content-Type")
	joiner := listjoin.For(mediaType)
	var kept [][]byte
	// Any part of a table may add a warning, which is a header.
	if sized, needsSize := joiner.(listjoin.Sized); needsSize || asksForTable(req) {
		look := func([]byte) {}
		if needsSize {
			look = sized.Measure
		}
		spare := claim.Spare()
		defer spare.Close()
		var ok bool
		if kept, ok = p.preview(look, spare); !ok {
			p.passOn()
			return
		}
	}

	p.client.Header().Set("Content-Type", mediaType)
	var out io.Writer = p.client
	finish := func() error { return nil }
	if acceptsGzip(req) {
		p.client.Header().Set("Content-Encoding", "gzip")
		p.client.Header().Add("Vary", "Accept-Encoding")
		compressor, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // it fails only on a bad level
		out, finish = compressor, compressor.Close
	}
	p.client.WriteHeader(http.StatusOK)
	var err error
	for i := 0; err == nil && i < len(kept); i++ {
		err = joiner.Add(out, kept[i], false)
	}
	for more := true; err == nil && more; {
		const compressorBytes = 1 << 20
		claim.Keep(p.last.size() + compressorBytes)
		more = p.place.More
		err = p.last.addTo(joiner, out, !more)
		if err == nil && more && !p.next() {
			err = fmt.Errorf("a later part got %d: %.1000q", p.last.code, p.last.body.Bytes())
		}
	}
	if err == nil {
		err = finish()
	}
	if err != nil {
		// The status has been sent. All that is left is not to let the answer look whole.
		if req.Context().Err() == nil {
			klog.ErrorS(err, "A list broke off")
		}
		panic(http.ErrAbortHandler)
	}
}

// preview goes through all parts before the first is sent. It leaves the last part at hand
// and returns the others if there is room for them. Otherwise it starts over, and leaves the first at hand.
func (p *parts) preview(look func(part []byte), spare *memory.Claim) (kept [][]byte, ok bool) {
	keeping, bytes := true, int64(0)
	look(p.last.body.Bytes())
	for ; p.place.More; look(p.last.body.Bytes()) {
		bytes += int64(p.last.body.Cap())
		keeping = keeping && spare.TryHold(bytes)
		if keeping {
			kept = append(kept, p.last.body.Bytes())
		} else {
			kept = nil
			spare.Keep(0)
		}
		if !p.next() {
			return nil, false
		}
	}
	if keeping {
		return kept, true
	}
	p.place.Rewind()
	p.spent = object.TableSpent{}
	return nil, p.next()
}

type partDeleter struct{ rest.CollectionDeleter }

func (d partDeleter) DeleteCollection(
	ctx context.Context, validate rest.ValidateObjectFunc, options *metav1.DeleteOptions, list *internalversion.ListOptions,
) (runtime.Object, error) {
	if list.Limit == 0 {
		list.Limit = math.MaxInt64 // or the registry would page by itself
	}
	return d.CollectionDeleter.DeleteCollection(ctx, validate, options, list)
}

// deleteInParts answers with a Status, in place of the deleted objects, if those are more than one part.
func (rr *resourceRequest) deleteInParts(deleter rest.CollectionDeleter, scope *handlers.RequestScope) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		options, err := io.ReadAll(req.Body)
		if err != nil {
			fail(w, req, err)
			return
		}
		p, upstream := newParts(w, req), handlers.DeleteCollection(partDeleter{deleter}, true, scope, rr.admission)
		p.keepAnswers()
		p.serve = func(w http.ResponseWriter, req *http.Request) {
			req.Body = io.NopCloser(bytes.NewReader(options))
			upstream(w, req)
		}
		if !p.next() || !p.place.More {
			p.passOn()
			return
		}
		p.noteSplit()
		for p.place.More {
			if !p.next() {
				p.passOn()
				return
			}
		}
		status := &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusOK}
		responsewriters.WriteObjectNegotiated(codecs, negotiation.DefaultEndpointRestrictions,
			metav1.Unversioned, w, req, http.StatusOK, status, false)
	}
}
