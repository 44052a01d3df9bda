// Package bindata embeds the templates of the files that etcdpivot renders.
package bindata

import "embed"

// Templates holds them in text/template syntax. Their names and data are not a stable interface.
//
//go:embed *.tmpl
var Templates embed.FS

// StarterConfig is what "etcdpivot config init" prints.
//
//go:embed starter.yaml
var StarterConfig string
