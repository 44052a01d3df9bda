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

// Hint is a sentence for the cure of a lack of room, which names the copies that take some of it. It is empty without any.
func (s SetAside) Hint() string {
	if len(s.Paths) == 0 {
		return ""
	}
	return fmt.Sprintf("Data that was set aside takes %s, so delete what you no longer need of %s", s.Size, strings.Join(s.Paths, ", "))
}

// Cure returns the advice that ends a refusal for lack of room, followed by the hint.
func (s SetAside) Cure(advice string) string {
	if hint := s.Hint(); hint != "" {
		return advice + ". " + hint
	}
	return advice
}
