package cli

import "github.com/spf13/cobra"

// NewCommand returns the tree of commands, for a program that documents them. Use Main to run one.
func NewCommand() *cobra.Command { return newRoot() }
