// Command sbom prints a CycloneDX bill of materials for a Go binary, from the modules that the linker recorded in it.
//
// The output depends on the binary and the version alone. General tools also record the time, a random serial number
// or their own checksum, so that no two builds of a release would agree.
package main

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"fmt"
	"os"
	"path"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/uuid"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: sbom BINARY VERSION")
		os.Exit(2)
	}
	bom, err := describe(os.Args[1], os.Args[2])
	if err == nil {
		err = cdx.NewBOMEncoder(os.Stdout, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sbom:", err)
		os.Exit(1)
	}
}

// describe is given the version, because a binary that is built without its git history records none.
func describe(file, version string) (*cdx.BOM, error) {
	binary, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	digest := sha256.Sum256(binary)
	program := module(info.Main.Path, "v"+version)
	program.Type, program.Name, program.Version = cdx.ComponentTypeApplication, path.Base(info.Path), version
	program.Hashes = &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: hex.EncodeToString(digest[:])}}
	var settings []cdx.Property
	for _, setting := range info.Settings {
		settings = append(settings, cdx.Property{Name: "go:build:" + setting.Key, Value: setting.Value})
	}
	program.Properties = &settings

	components := libraries(info)
	var refs []string
	for _, component := range components {
		refs = append(refs, component.BOMRef)
	}
	bom := cdx.NewBOM()
	bom.SerialNumber = uuid.NewSHA1(uuid.NameSpaceOID, digest[:]).URN()
	bom.Metadata = &cdx.Metadata{Component: &program}
	bom.Components = &components
	// A binary records which modules are in it, but not which of them needs which.
	bom.Dependencies = &[]cdx.Dependency{{Ref: program.BOMRef, Dependencies: &refs}}
	return bom, nil
}

func libraries(info *buildinfo.BuildInfo) []cdx.Component {
	// Vulnerability databases know the standard library by this name.
	components := []cdx.Component{module("stdlib", strings.TrimPrefix(info.GoVersion, "go"))}
	for _, dep := range info.Deps {
		if dep.Replace != nil {
			dep = dep.Replace
		}
		component := module(dep.Path, dep.Version)
		// A go.sum hash covers a list of files, so it is not the checksum of anything that could be downloaded.
		component.Properties = &[]cdx.Property{{Name: "go:sum", Value: dep.Sum}}
		components = append(components, component)
	}
	return components
}

func module(name, version string) cdx.Component {
	purl := "pkg:golang/" + name + "@" + strings.ReplaceAll(version, "+", "%2B")
	return cdx.Component{Type: cdx.ComponentTypeLibrary, BOMRef: purl, PackageURL: purl, Name: name, Version: version}
}
