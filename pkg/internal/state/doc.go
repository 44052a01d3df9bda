// Package state defines everything that etcdpivot stores in a file or sends to another host.
//
// Other releases read these types, so a JSON name never changes and a field is only ever added.
// The golden files in testdata hold one example of each format, as this build and as each release write it.
package state
