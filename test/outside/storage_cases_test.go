package outside

import (
	"context"
	"testing"

	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
)

type gates map[featuregate.Feature]bool

var (
	unsafeDeletion = []gates{{features.AllowUnsafeMalformedObjectDeletion: true}}
	bothRangeCalls = []gates{{features.EtcdRangeStream: false}, {features.EtcdRangeStream: true}}
)

// storageCase is a function of the suite. It runs once for each of its sets of feature gates, or once with the defaults.
type storageCase struct {
	name  string
	gates []gates
	run   func(context.Context, *testing.T, *store)
}

// with adapts a function that needs only the store, under whichever interface it asks for.
func with[S storage.Interface](run func(context.Context, *testing.T, S)) func(context.Context, *testing.T, *store) {
	return func(ctx context.Context, t *testing.T, s *store) { run(ctx, t, storage.Interface(s).(S)) }
}

// storageCases share one cluster.
var storageCases = []storageCase{
	{"Create", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestCreate(ctx, t, s, s.checkStored)
	}},
	{"CreateWithTTL", nil, with(suite.RunTestCreateWithTTL)},
	{"CreateWithKeyExist", nil, with(suite.RunTestCreateWithKeyExist)},
	{"Get", nil, with(suite.RunTestGet)},
	{"KeySchema", nil, with(suite.RunTestKeySchema)},
	{"UnconditionalDelete", nil, with(suite.RunTestUnconditionalDelete)},
	{"ConditionalDelete", nil, with(suite.RunTestConditionalDelete)},
	{"DeleteWithSuggestion", nil, with(suite.RunTestDeleteWithSuggestion)},
	{"DeleteWithSuggestionAndConflict", nil, with(suite.RunTestDeleteWithSuggestionAndConflict)},
	{"DeleteWithSuggestionOfDeletedObject", nil, with(suite.RunTestDeleteWithSuggestionOfDeletedObject)},
	{"DeleteWithConflict", nil, with(suite.RunTestDeleteWithConflict)},
	{"ValidateDeletionWithSuggestion", nil, with(suite.RunTestValidateDeletionWithSuggestion)},
	{"ValidateDeletionWithOnlySuggestionValid", nil, with(suite.RunTestValidateDeletionWithOnlySuggestionValid)},
	{"PreconditionalDeleteWithSuggestion", nil, with(suite.RunTestPreconditionalDeleteWithSuggestion)},
	{"PreconditionalDeleteWithOnlySuggestionPass", nil, with(suite.RunTestPreconditionalDeleteWithOnlySuggestionPass)},
	{"DeleteWithConflictAndMissingExpectedTransformOrDecodeError", unsafeDeletion, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError(ctx, t, s, s.codec.broken.Store)
	}},
	{"DeleteExpectedTransformError", unsafeDeletion, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.transformer.broken.Store)
	}},
	{"DeleteExpectedDecodeError", unsafeDeletion, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.codec.broken.Store)
	}},
	{"DeleteWithSuggestionAndMissingExpectedTransformOrDecodeError", unsafeDeletion, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError(ctx, t, s)
	}},

	{"GuaranteedUpdate", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestGuaranteedUpdate(ctx, t, s, s.checkStored)
	}},
	{"GuaranteedUpdateWithTTL", nil, with(suite.RunTestGuaranteedUpdateWithTTL)},
	{"GuaranteedUpdateChecksStoredData", nil, with(suite.RunTestGuaranteedUpdateChecksStoredData)},
	{"GuaranteedUpdateWithConflict", nil, with(suite.RunTestGuaranteedUpdateWithConflict)},
	{"GuaranteedUpdateWithSuggestionAndConflict", nil, with(suite.RunTestGuaranteedUpdateWithSuggestionAndConflict)},
	{"TransformationFailure", nil, with(suite.RunTestTransformationFailure)},

	{"ListPaging", nil, with(suite.RunTestListPaging)},
	{"GetListRecursivePrefix", nil, with(suite.RunTestGetListRecursivePrefix)},
	{"NamespaceScopedList", nil, with(suite.RunTestNamespaceScopedList)},
	{"ListResourceVersionMatch", nil, with(suite.RunTestListResourceVersionMatch)},
	{"GetListNonRecursive", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestGetListNonRecursive(ctx, t, s.advanceRevision, s)
	}},
	{"GetListWithErrorAggregation", unsafeDeletion, func(ctx context.Context, t *testing.T, s *store) {
		s.Interface = etcd3.NewStoreWithUnsafeCorruptObjectDeletion(s.Interface, pods)
		suite.RunTestGetListWithErrorAggregation(ctx, t, s, s.corruption(ctx))
	}},
	{"GetListWithoutErrorAggregation", []gates{{features.AllowUnsafeMalformedObjectDeletion: false}}, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestGetListWithoutErrorAggregation(ctx, t, s, s.corruption(ctx))
	}},
	{"ConsistentList", bothRangeCalls, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestConsistentList(ctx, t, s, s.advanceRevision, false, true, false)
	}},
	{"ListContinuation", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestListContinuation(ctx, t, s, s.checkReads)
	}},
	{"ListContinuationWithFilter", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestListContinuationWithFilter(ctx, t, s, s.checkReads)
	}},
	{"ListPaginationRareObject", []gates{{features.ListFromCacheSnapshot: false}}, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestListPaginationRareObject(ctx, t, s, s.checkReads)
	}},
	{"Stats", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestStats(ctx, t, s, s.codec, s.transformer, false)
	}},
	{"StatsWithSizes", nil, func(ctx context.Context, t *testing.T, s *store) {
		must(t, s.EnableResourceSizeEstimation(s.keys))
		suite.RunTestStats(ctx, t, s, s.codec, s.transformer, true)
	}},

	{"Watch", nil, with(suite.RunTestWatch)},
	{"ClusterScopedWatch", nil, with(suite.RunTestClusterScopedWatch)},
	{"NamespaceScopedWatch", nil, with(suite.RunTestNamespaceScopedWatch)},
	{"DeleteTriggerWatch", nil, with(suite.RunTestDeleteTriggerWatch)},
	{"WatchFromNonZero", nil, with(suite.RunTestWatchFromNonZero)},
	{"DelayedWatchDelivery", nil, with(suite.RunTestDelayedWatchDelivery)},
	{"WatchError", nil, with(suite.RunTestWatchError)},
	{"WatchContextCancel", nil, with(suite.RunTestWatchContextCancel)},
	{"WatcherTimeout", nil, with(suite.RunTestWatcherTimeout)},
	{"WatchDeleteEventObjectHaveLatestRV", nil, with(suite.RunTestWatchDeleteEventObjectHaveLatestRV)},
	{"WatchInitializationSignal", nil, with(suite.RunTestWatchInitializationSignal)},
	{"SendInitialEventsBackwardCompatibility", nil, with(suite.RunSendInitialEventsBackwardCompatibility)},
	{"WatchErrorIsBlockingFurtherEvents", nil, with(suite.RunWatchErrorIsBlockingFurtherEvents)},
	{"WatchSemanticInitialEventsExtended", bothRangeCalls, with(suite.RunWatchSemanticInitialEventsExtended)},
	{"WatchListMatchSingle", bothRangeCalls, with(suite.RunWatchListMatchSingle)},
	{"ProgressNotify", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunOptionalTestProgressNotify(ctx, t, s, s.advanceRevision)
	}},
	{"WatchWithUnsafeDelete", unsafeDeletion, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestWatchWithUnsafeDelete(ctx, t, s, s.corruption(ctx))
	}},
	{"WatchDispatchBookmarkEvents", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestWatchDispatchBookmarkEvents(ctx, t, s, false)
	}},
}

// isolatedCases each get a new cluster, because they compact the store or watch it from revision 1.
var isolatedCases = []storageCase{
	{"List", bothRangeCalls, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestList(ctx, t, s, s.compact, false, s.lists)
		if streamed := s.reads.GetStreamReadsAndReset() > 0; streamed != feature.DefaultFeatureGate.Enabled(features.EtcdRangeStream) {
			t.Errorf("whether the lists used RangeStream is %t, against the feature gate", streamed)
		}
	}},
	{"ListInconsistentContinuation", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestListInconsistentContinuation(ctx, t, s, s.compact)
	}},
	{"CompactRevision", []gates{{features.ListFromCacheSnapshot: true}}, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestCompactRevision(ctx, t, s, s.advanceRevision, s.compact)
	}},
	{"WatchFromZero", nil, func(ctx context.Context, t *testing.T, s *store) {
		suite.RunTestWatchFromZero(ctx, t, s, s.compact)
	}},
	{"WatchSemantics", bothRangeCalls, with(suite.RunWatchSemantics)},
	{"WatchSemanticsWithConcurrentDecode", []gates{{features.ConcurrentWatchObjectDecode: true}}, with(suite.RunWatchSemantics)},
}
