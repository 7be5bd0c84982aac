package object_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	goruntime "runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	upstream "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"

	"k8s.io/apimachinery/pkg/watch"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// notApplicable are the functions of Kubernetes' storage suite that are not run, with the reasons.
var notApplicable = map[string]string{
	"RunTestCreateWithTTL":           noLeases,
	"RunTestGuaranteedUpdateWithTTL": noLeases,

	"RunTestValidateDeletionWithSuggestion":            noSuggestions,
	"RunTestValidateDeletionWithOnlySuggestionValid":   noSuggestions,
	"RunTestGuaranteedUpdateWithSuggestionAndConflict": noSuggestions,

	"RunTestDeleteExpectedTransformOrDecodeError":                         noUnsafeDeletion,
	"RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError":   noUnsafeDeletion,
	"RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError": noUnsafeDeletion,
	"RunTestGetListWithErrorAggregation":                                  noUnsafeDeletion,
	"RunTestWatchWithUnsafeDelete":                                        noUnsafeDeletion,

	"RunTestGetListWithoutErrorAggregation": "it demands the upstream store's wording, " +
		"and a half-filled list beside the error; RunTestTransformationFailure covers the failure",

	"RunBenchmarkStoreList":       benchmark,
	"RunBenchmarkStoreStats":      benchmark,
	"RunBenchmarkWriteThroughput": benchmark,
}

const (
	noLeases         = "objects never use etcd leases: one expiry would delete many objects of a resource at one revision"
	noSuggestions    = "it counts the calls made with a suggested object, which only the upstream watch cache supplies"
	noUnsafeDeletion = "it belongs to the feature gate AllowUnsafeMalformedObjectDeletion, which the server does not offer"
	benchmark        = "it is a benchmark, and asserts nothing"
)

type (
	plainTest       = func(context.Context, *testing.T, storage.Interface)
	transformerTest = func(context.Context, *testing.T, upstream.InterfaceWithPrefixTransformer)
	compactionTest  = func(context.Context, *testing.T, storage.Interface, upstream.Compaction)
	pagingTest      = func(context.Context, *testing.T, storage.Interface, upstream.CallsValidation)
	suiteTest       = func(context.Context, *testing.T, *subject)
)

func nameOf[F any](function F) string {
	name := goruntime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	return name[strings.LastIndexByte(name, '.')+1:]
}

func suite() map[string]suiteTest {
	tests := map[string]suiteTest{
		"RunTestCreate": func(ctx context.Context, t *testing.T, s *subject) { upstream.RunTestCreate(ctx, t, s, s.checkStored) },
		"RunTestGuaranteedUpdate": func(ctx context.Context, t *testing.T, s *subject) {
			upstream.RunTestGuaranteedUpdate(ctx, t, s, s.checkStored)
		},
		"RunTestList": func(ctx context.Context, t *testing.T, s *subject) {
			upstream.RunTestList(ctx, t, s, s.compact, false, nil)
		},
		"RunTestConsistentList": func(ctx context.Context, t *testing.T, s *subject) {
			upstream.RunTestConsistentList(ctx, t, s, s.increaseRevision, false, true, false)
		},
		"RunTestGetListNonRecursive": func(ctx context.Context, t *testing.T, s *subject) {
			upstream.RunTestGetListNonRecursive(ctx, t, s.increaseRevision, s)
		},
		"RunTestCompactRevision": func(ctx context.Context, t *testing.T, s *subject) {
			upstream.RunTestCompactRevision(ctx, t, s, s.increaseRevision, s.compact)
		},
		"RunTestStats": func(ctx context.Context, t *testing.T, s *subject) {
			upstream.RunTestStats(ctx, t, s, podWire, s.current(), false)
		},
		"RunOptionalTestProgressNotify": func(ctx context.Context, t *testing.T, s *subject) {
			s.BookmarkEvery = time.Second
			upstream.RunOptionalTestProgressNotify(ctx, t, s, s.increaseRevision)
		},
		"RunTestWatchDispatchBookmarkEvents": func(ctx context.Context, t *testing.T, s *subject) {
			upstream.RunTestWatchDispatchBookmarkEvents(ctx, t, s, true)
		},
		"RunTestOptionalWatchBookmarksWithCorrectResourceVersion": func(ctx context.Context, t *testing.T, s *subject) {
			s.BookmarkEvery = 100 * time.Millisecond
			upstream.RunTestOptionalWatchBookmarksWithCorrectResourceVersion(ctx, t, s)
		},
	}
	for _, run := range []plainTest{
		upstream.RunTestCreateWithKeyExist, upstream.RunTestGet, upstream.RunTestUnconditionalDelete, upstream.RunTestConditionalDelete,
		upstream.RunTestDeleteWithSuggestion, upstream.RunTestDeleteWithSuggestionAndConflict, upstream.RunTestDeleteWithConflict,
		upstream.RunTestDeleteWithSuggestionOfDeletedObject, upstream.RunTestPreconditionalDeleteWithSuggestion,
		upstream.RunTestPreconditionalDeleteWithOnlySuggestionPass, upstream.RunTestGetListRecursivePrefix,
		upstream.RunTestGuaranteedUpdateWithConflict, upstream.RunTestListPaging,
		upstream.RunTestNamespaceScopedList, upstream.RunTestKeySchema,
		upstream.RunTestWatch, upstream.RunTestDeleteTriggerWatch, upstream.RunTestWatchFromNonZero, upstream.RunTestDelayedWatchDelivery,
		upstream.RunTestWatchContextCancel, upstream.RunTestWatcherTimeout, upstream.RunTestWatchDeleteEventObjectHaveLatestRV,
		upstream.RunTestWatchInitializationSignal, upstream.RunTestClusterScopedWatch, upstream.RunTestNamespaceScopedWatch,
		upstream.RunSendInitialEventsBackwardCompatibility, upstream.RunWatchSemantics, upstream.RunWatchSemanticInitialEventsExtended,
		upstream.RunWatchListMatchSingle,
	} {
		tests[nameOf(run)] = func(ctx context.Context, t *testing.T, s *subject) { run(ctx, t, s) }
	}
	for _, run := range []transformerTest{
		upstream.RunTestListResourceVersionMatch, upstream.RunTestGuaranteedUpdateChecksStoredData, upstream.RunTestTransformationFailure,
		upstream.RunTestWatchError, upstream.RunWatchErrorIsBlockingFurtherEvents,
	} {
		tests[nameOf(run)] = func(ctx context.Context, t *testing.T, s *subject) { run(ctx, t, s) }
	}
	for _, run := range []compactionTest{upstream.RunTestListInconsistentContinuation, upstream.RunTestWatchFromZero} {
		tests[nameOf(run)] = func(ctx context.Context, t *testing.T, s *subject) { run(ctx, t, s, s.compact) }
	}
	for _, run := range []pagingTest{
		upstream.RunTestListContinuation, upstream.RunTestListPaginationRareObject, upstream.RunTestListContinuationWithFilter,
	} {
		tests[nameOf(run)] = func(ctx context.Context, t *testing.T, s *subject) { run(ctx, t, s, s.checkDecodes) }
	}
	return tests
}

func TestKubernetesStorageSuite(t *testing.T) {
	kvtest.EachEngine(t, func(t *testing.T, engine kvtest.Engine) {
		for name, run := range suite() {
			t.Run(name, func(t *testing.T) {
				if !strings.Contains(name, "WatchSemantic") && name != "RunWatchListMatchSingle" { // these set a global feature gate
					t.Parallel()
				}
				run(t.Context(), t, newSubject(t, engine(t)))
			})
		}
	})
}

// TestSuiteIsAccountedFor notices when an upgrade of the libraries adds to the suite.
func TestSuiteIsAccountedFor(t *testing.T) {
	file, _ := goruntime.FuncForPC(reflect.ValueOf(upstream.RunTestGet).Pointer()).FileLine(reflect.ValueOf(upstream.RunTestGet).Pointer())
	sources, err := filepath.Glob(filepath.Join(filepath.Dir(file), "*.go"))
	kit.Must(t, err)
	tests, found := suite(), 0
	for _, source := range sources {
		text, err := os.ReadFile(source)
		kit.Must(t, err)
		for _, match := range regexp.MustCompile(`(?m)^func (Run\w+)\(`).FindAllStringSubmatch(string(text), -1) {
			found++
			if (tests[match[1]] != nil) == (notApplicable[match[1]] != "") {
				t.Errorf("%s must either be run or be listed as not applicable", match[1])
			}
		}
	}
	if found != len(tests)+len(notApplicable) {
		t.Errorf("the suite has %d functions, but %d are run and %d listed", found, len(tests), len(notApplicable))
	}
}

// subject is a Storage of the suite's pods, with the hooks that the suite asks for.
type subject struct {
	*object.Storage
	transformer atomic.Pointer[value.Transformer]
}

func newSubject(t *testing.T, engine kv.Engine) *subject {
	s := &subject{}
	s.transformer.Store(new(value.Transformer(upstream.NewPrefixTransformer([]byte("sealed:"), false))))
	s.Storage = &object.Storage{
		Objects: &object.Store{
			DB: kvtest.Open(t, engine, kv.Options{}), Transformer: func(object.Resource) value.Transformer { return s.current() },
		},
		Prefix: "/pods",
		Codec:  podCodec{},
		New:    func() runtime.Object { return &example.Pod{} },

		BookmarkEvery: 30 * time.Second,
	}
	kit.Must(t, s.Objects.Freeze(object.Pipeline{}))
	return s
}

// inTenant gives a call its target. The suite often starts from a context of its own.
func inTenant(ctx context.Context) context.Context {
	return object.WithTarget(ctx, &object.Target{Resource: object.BuiltIn("", "pods"), Cluster: "tenant"})
}

func (s *subject) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return s.Storage.Create(inTenant(ctx), key, obj, out, ttl)
}

func (s *subject) Get(ctx context.Context, key string, options storage.GetOptions, out runtime.Object) error {
	return s.Storage.Get(inTenant(ctx), key, options, out)
}

func (s *subject) GetList(ctx context.Context, key string, options storage.ListOptions, out runtime.Object) error {
	return s.Storage.GetList(inTenant(ctx), key, options, out)
}

func (s *subject) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	return s.Storage.Watch(inTenant(ctx), key, options)
}

func (s *subject) Stats(ctx context.Context) (storage.Stats, error) {
	return s.Storage.Stats(inTenant(ctx))
}

func (s *subject) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, suggestion runtime.Object, options storage.DeleteOptions,
) error {
	return s.Storage.Delete(inTenant(ctx), key, out, preconditions, validate, suggestion, options)
}

// GuaranteedUpdate drops the time to live that RunTestGet sets in passing, and never relies on.
func (s *subject) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, suggestion runtime.Object,
) error {
	return s.Storage.GuaranteedUpdate(inTenant(ctx), key, out, ignoreNotFound, preconditions,
		func(old runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
			next, _, err := tryUpdate(old, meta)
			return next, nil, err
		}, suggestion)
}

func (s *subject) current() value.Transformer { return *s.transformer.Load() }

func (s *subject) UpdateTransformer(modify upstream.TransformerModifier) func() {
	original := s.transformer.Load()
	s.transformer.Store(new(modify(*original)))
	return func() { s.transformer.Store(original) }
}

func (s *subject) UpdatePrefixTransformer(modify upstream.PrefixTransformerModifier) func() {
	return s.UpdateTransformer(func(current value.Transformer) value.Transformer {
		return modify(new(*current.(*upstream.PrefixTransformer)))
	})
}

func (s *subject) increaseRevision(_ context.Context, t *testing.T) int64 {
	return kvtest.Put(t, s.Objects.DB, kv.Meta.Key("unrelated"), "")
}

func (s *subject) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	kit.Must(t, err)
	s.increaseRevision(ctx, t) // the suite expects a compaction to be a write, as it is in Kubernetes
	kit.Must(t, s.Objects.DB.Compact(ctx, revision))
}

func (s *subject) checkStored(ctx context.Context, t *testing.T, key string) {
	segments := strings.Split(key, "/")
	stored, err := s.Objects.Get(s.Objects.DB.Read(ctx), object.BuiltIn("", "pods").Ref("tenant", segments[2], segments[3]))
	kit.Must(t, err)
	meta, err := stored.Meta()
	kit.Must(t, err)
	if meta.ResourceVersion != "" || meta.GetSelfLink() != "" {
		t.Errorf("%s is stored with a resourceVersion or a selfLink: %+v", key, meta)
	}
}

// checkDecodes demands that a page decodes only the objects that it has to look at.
func (s *subject) checkDecodes(t *testing.T, _, objects uint64) {
	if reads := s.current().(*upstream.PrefixTransformer).GetReadsAndReset(); reads != objects {
		t.Errorf("the list decoded %d objects, want %d", reads, objects)
	}
}

var podScheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	if err := errors.Join(example.AddToScheme(scheme), examplev1.AddToScheme(scheme)); err != nil {
		panic(err)
	}
	return scheme
}()

var podWire = serializer.NewCodecFactory(podScheme).LegacyCodec(examplev1.SchemeGroupVersion)

// podCodec stores the suite's internal type, which has no JSON form of its own.
type podCodec struct{}

func (podCodec) Encode(obj runtime.Object) (object.Value, error) {
	data, err := runtime.Encode(podWire, obj)
	return object.Value{Header: object.Header{Encoding: object.JSON, Version: "v1"}, Data: data}, err
}

func (podCodec) Decode(stored *object.Stored, into runtime.Object) error {
	return runtime.DecodeInto(podWire, stored.Data, into)
}
