package objects

import (
	"errors"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/version"
)

var (
	errNotServed    = errors.New("is of a definition that serves no version")
	errNeedsWebhook = errors.New("is stored in a version that is no longer served, and only its definition's webhook can convert it")
)

// definitionRules rewrites a definition from before pruning, since v1 creates none with spec.preserveUnknownFields.
func definitionRules(_ *object, definition *apiextensionsv1.CustomResourceDefinition) fate {
	if !definition.Spec.PreserveUnknownFields {
		return wanted
	}
	definition.Spec.PreserveUnknownFields = false
	for i, v := range definition.Spec.Versions {
		var root apiextensionsv1.JSONSchemaProps
		if v.Schema != nil && v.Schema.OpenAPIV3Schema != nil {
			root = *v.Schema.OpenAPIV3Schema.DeepCopy()
		}
		root.Type = "object"
		metadata, hasMetadata := root.Properties["metadata"]
		preserveUnknownFields(&root)
		if hasMetadata {
			root.Properties["metadata"] = metadata
		}
		definition.Spec.Versions[i].Schema = &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &root}
	}
	return wanted
}

// preserveUnknownFields marks every level, because pruning starts again at each property that a schema names.
func preserveUnknownFields(schema *apiextensionsv1.JSONSchemaProps) {
	if schema.Type == "object" || schema.Type == "" && !schema.XIntOrString {
		schema.XPreserveUnknownFields = new(true)
	}
	for name, property := range schema.Properties {
		property := property.DeepCopy()
		preserveUnknownFields(property)
		schema.Properties[name] = *property
	}
	if schema.Items != nil && schema.Items.Schema != nil {
		preserveUnknownFields(schema.Items.Schema)
	}
	if schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil {
		preserveUnknownFields(schema.AdditionalProperties.Schema)
	}
}

// definedVersion is what a definition says about one version of its resources.
type definedVersion struct {
	name             string
	storage          bool
	statusIsSeparate bool
}

// definition is the little that is kept of one, whose schemas can take megabytes.
type definition struct {
	// served has the storage version first, and the others from the newest to the oldest.
	served     []definedVersion
	hasWebhook bool
}

func summarize(stored *apiextensionsv1.CustomResourceDefinition) *definition {
	conversion := stored.Spec.Conversion
	d := &definition{hasWebhook: conversion != nil && conversion.Strategy == apiextensionsv1.WebhookConverter}
	for _, v := range stored.Spec.Versions {
		if v.Served {
			d.served = append(d.served, definedVersion{v.Name, v.Storage, v.Subresources != nil && v.Subresources.Status != nil})
		}
	}
	slices.SortFunc(d.served, func(a, b definedVersion) int {
		switch {
		case a.storage:
			return -1
		case b.storage:
			return 1
		}
		return version.CompareKubeAwareVersionStrings(b.name, a.name)
	})
	return d
}

// followDefinition gives a custom resource a version that is served. Without a webhook, kube-apiserver too
// converts it by changing only its apiVersion.
func (o *object) followDefinition(resource *unstructured.Unstructured) error {
	key, d := o.cluster.definitionOf(o.key)
	if d == nil {
		return nil
	}
	of := resource.GroupVersionKind()
	i := slices.IndexFunc(d.served, func(v definedVersion) bool { return v.name == of.Version })
	switch {
	case len(d.served) == 0:
		return errNotServed
	case i < 0 && d.hasWebhook:
		return errNeedsWebhook
	}
	served := d.served[max(i, 0)]
	of.Version = served.name
	resource.SetGroupVersionKind(of)
	o.definition, o.keepStatus = key, !served.statusIsSeparate
	return nil
}
