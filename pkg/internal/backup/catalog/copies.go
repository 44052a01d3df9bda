package catalog

import "slices"

// wantedCopies is how many nodes hold each snapshot, so that the loss of one node loses none.
const wantedCopies = 2

// Copy is a snapshot that a node is to fetch from another.
type Copy struct {
	Snapshot Snapshot
	To       string
}

// Copies returns those that are missing, the newest first. Only copies on the nodes that stay count. Takers are the nodes that
// can store more, the preferred one first. Every node works this out for itself, and makes the copies that fall to it.
func (c Catalog) Copies(staying, takers []string) (missing []Copy) {
	for _, s := range slices.Backward(c.Snapshots) {
		held := len(slices.DeleteFunc(slices.Clone(s.Holders), func(host string) bool { return !slices.Contains(staying, host) }))
		for _, host := range takers {
			if held < wantedCopies && len(s.Holders) > 0 && s.Format <= Format && !slices.Contains(s.Holders, host) {
				held, missing = held+1, append(missing, Copy{s, host})
			}
		}
	}
	return missing
}
