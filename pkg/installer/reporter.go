package installer

// reporter passes a workflow's messages to the caller's functions, either of which may be nil.
type reporter struct{ warn, progress func(string) }

func (r reporter) Warn(message string) {
	if r.warn != nil {
		r.warn(message)
	}
}

func (r reporter) Progress(message string) {
	if r.progress != nil {
		r.progress(message)
	}
}

// Transfer reports nothing, because no call of this package copies a snapshot.
func (reporter) Transfer(string) (update func(done, total int64), finish func()) {
	return func(int64, int64) {}, func() {}
}
