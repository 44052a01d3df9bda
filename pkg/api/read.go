package api

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
	sigsyaml "sigs.k8s.io/yaml"
)

const (
	maxConfigBytes = 1 << 20
	// maxConfigValues limits the expansion of YAML aliases. It is far above any real config, and still cheap to decode.
	maxConfigValues = 10_000
)

// Purpose says what a config is read for.
type Purpose int

const (
	// ForInstall requires a host to found the cluster on. In a config from "config get", any node will do.
	ForInstall Purpose = iota
	// ForRunning does not require one, because the host that founded a running cluster may be gone.
	ForRunning
)

// ReadFile reads, defaults and validates a YAML or JSON config. A bad config's error is Problems.
func ReadFile(path string, purpose Purpose) (*Cluster, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(f, path, purpose)
}

// Read is ReadFile for any source; file names it in messages.
func Read(r io.Reader, file string, purpose Purpose) (*Cluster, error) {
	return ReadOver(r, file, purpose, nil)
}

// ReadOver is Read for a config that replaces a running one. The default image depends on the
// version of the program that reads, so images that the file leaves out stay as they are in running.
func ReadOver(r io.Reader, file string, purpose Purpose, running *Cluster) (*Cluster, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	c, problems := parse(data, purpose, running)
	if len(problems) == 0 {
		return c, nil
	}
	for i := range problems {
		problems[i].File = file
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return nil, problems
}

// YAML writes the config in the form that Read reads.
func (c *Cluster) YAML() ([]byte, error) { return sigsyaml.Marshal(c) }

func parse(data []byte, purpose Purpose, running *Cluster) (*Cluster, Problems) {
	if len(data) > maxConfigBytes {
		return nil, Problems{{Message: "the file is over 1 MiB, and a config is a few lines; check that it is the right file"}}
	}
	root, problem := onlyDocument(normalizeText(data))
	if problem != nil {
		return nil, Problems{*problem}
	}
	budget := maxConfigValues
	if at := overBudget(root, &budget); at != nil {
		return nil, Problems{{Line: at.Line, Message: fmt.Sprintf("with its aliases expanded the file holds over %d values; write the config out plainly", maxConfigValues)}}
	}

	var c Cluster
	d := decoder{lines: map[string]int{}}
	d.decode(root, reflect.ValueOf(&c).Elem(), "")
	if running != nil {
		setDefault(&c.Image, running.Image)
		setDefault(&c.GatewayImage, running.GatewayImage)
	}
	c.Default()
	invalid := c.Validate()
	if purpose == ForInstall {
		c.checkFounder(&invalid)
	}
	problems := d.problems
	for _, p := range invalid {
		// A value that could not be read would only be reported again as missing.
		if !d.failed(p.Field) {
			p.Line = d.lineOf(p.Field)
			problems = append(problems, p)
		}
	}
	return &c, problems
}

func onlyDocument(text []byte) (*yaml.Node, *Problem) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Problem{Message: "the file is empty; write a config with apiVersion, kind, name, bootstrap and nodes"}
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxProblem(err, text)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, &Problem{Line: doc.Content[0].Line, Message: "a second document starts here; keep one cluster to a file"}
		default:
			root = doc.Content[0]
		}
	}
}

// overBudget counts values, following aliases, and returns the outermost alias or value at which the budget runs out.
func overBudget(n *yaml.Node, budget *int) *yaml.Node {
	if *budget--; *budget < 0 {
		return n
	}
	if n.Alias != nil && overBudget(n.Alias, budget) != nil {
		return n
	}
	for _, child := range n.Content {
		if at := overBudget(child, budget); at != nil {
			return at
		}
	}
	return nil
}
