package state

import "testing"

func TestOnlyAFeatureThatGatewaysNeedWaitsForThem(t *testing.T) {
	released := features
	defer func() { features = released }()
	features = append(features, feature{name: "later", gateways: true})
	old, current := Gateway{Host: "cp-1"}, Gateway{Release: Release{Understands: Understood()}}
	if old.CheckUnderstands(Features{"backup.s3"}) != nil || old.CheckUnderstands(Features{"later"}) == nil || current.CheckUnderstands(Understood()) != nil {
		t.Error("only the old gateway must hold a feature up, and only the one that it needs to understand")
	}
}
