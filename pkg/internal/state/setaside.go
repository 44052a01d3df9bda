package state

import (
	"fmt"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// SetAside is the data that a host has set aside, and the room that it takes.
type SetAside struct {
	// Paths are its dated directories, the oldest first.
	Paths []string `json:"paths,omitempty"`
	Size  api.Size `json:"size,omitempty"`
}

// Cure returns the advice that ends a refusal for lack of room, followed by the copies that take some of it.
func (s SetAside) Cure(advice string) string {
	if len(s.Paths) == 0 {
		return advice
	}
	return fmt.Sprintf("%s. Data that was set aside takes %s, so delete what you no longer need of %s", advice, s.Size, strings.Join(s.Paths, ", "))
}
