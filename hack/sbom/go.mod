// This module keeps the CycloneDX library out of the product's go.mod.
module github.com/etcdpivot/etcdpivot/hack/sbom

go 1.26.8

require (
	github.com/CycloneDX/cyclonedx-go v0.12.0
	github.com/google/uuid v1.6.0
)
