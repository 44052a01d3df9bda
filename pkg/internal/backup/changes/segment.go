// Package changes is the content of the continuous archive: etcd's own records of each revision, how a member reads them
// from its database, and the hash that shows that replaying them gives the same keys. It knows of no store.
package changes

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// A segment is this line, then records, then the SHA-256 of both. A record is its kind, the length of its payload as a varint, and the payload.
const magic = "etcdpivot changes 1\n"

// MaxSegment is more than an archiver ever writes into one. Only the deletion of very many keys at once takes more than a few MiB.
const MaxSegment = maxBatch + 32<<20

// Kind says what a record's payload is. Numbers in it are big-endian, and take 8 bytes.
type Kind byte

const (
	// Time is in Unix nanoseconds. The changes that follow it had been made by then.
	Time Kind = 'T'
	// Put and Deletion are the revision as etcd stores it, and then its KeyValue.
	Put, Deletion Kind = 'P', 'D'
	// Lease is the ID, and then etcd's record of it.
	Lease Kind = 'L'
	// Digest is a revision, and then the hash of the live cluster's key space at that revision.
	Digest Kind = 'H'
)

// Record is one entry of a segment. It points into the segment's bytes.
type Record struct {
	Kind Kind
	// Number is the time, the revision or the lease's ID.
	Number int64
	// Key and Value are those of the record in etcd's database.
	Key, Value []byte
}

func appendRecord(records []byte, kind Kind, key, value []byte) []byte {
	records = binary.AppendUvarint(append(records, byte(kind)), uint64(len(key)+len(value)))
	return append(append(records, key...), value...)
}

func number(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// AppendTime stamps the changes that are appended next.
func AppendTime(records []byte, at time.Time) []byte {
	return appendRecord(records, Time, number(at.UnixNano()), nil)
}

// AppendDigest records a hash of the live cluster.
func AppendDigest(records []byte, revision int64, sum uint64) []byte {
	return appendRecord(records, Digest, number(revision), number(int64(sum)))
}

// A segment's origin is written as digests of these revisions, which no cluster has. So every reader of the format accepts it.
const lineageLabel, clusterLabel, timelineLabel = -1, -2, -3

// AppendOrigin records whose changes the segment holds.
func AppendOrigin(records []byte, o state.Origin) []byte {
	records = AppendDigest(records, lineageLabel, uint64(o.Lineage))
	records = AppendDigest(records, clusterLabel, uint64(o.ID))
	return AppendDigest(records, timelineLabel, uint64(o.Timeline))
}

// OriginOf is zero for a segment that does not say.
func OriginOf(records []Record) (o state.Origin) {
	for _, r := range records {
		if r.Kind != Digest {
			continue
		}
		switch value := binary.BigEndian.Uint64(r.Value); r.Number {
		case lineageLabel:
			o.Lineage = api.ID(value)
		case clusterLabel:
			o.ID = api.ID(value)
		case timelineLabel:
			o.Timeline = int(value)
		}
	}
	return o
}

// Seal makes a segment of the records.
func Seal(records []byte) []byte {
	segment := append([]byte(magic), records...)
	sum := sha256.Sum256(segment)
	return append(segment, sum[:]...)
}

// Parse checks a whole segment, which must hold exactly the revisions from first to last.
func Parse(segment []byte, first, last int64) (records []Record, err error) {
	end := len(segment) - sha256.Size
	if end < len(magic) || !bytes.HasPrefix(segment, []byte(magic)) {
		return nil, errors.New("it is not a segment of an archive")
	}
	if sum := sha256.Sum256(segment[:end]); !bytes.Equal(sum[:], segment[end:]) {
		return nil, errors.New("it does not match its SHA-256")
	}
	reached, previous := first-1, []byte(nil)
	for rest := segment[len(magic):end]; len(rest) > 0; {
		var r Record
		if r, rest, err = parseRecord(rest); err != nil {
			return nil, err
		}
		if r.Kind == Put || r.Kind == Deletion {
			if r.Number < first || r.Number > reached+1 || bytes.Compare(r.Key[:RevisionLen], previous) <= 0 {
				return nil, fmt.Errorf("it has revision %d after %d", r.Number, reached)
			}
			reached, previous = r.Number, r.Key[:RevisionLen]
		}
		records = append(records, r)
	}
	if reached != last {
		return nil, fmt.Errorf("it ends at revision %d, not %d", reached, last)
	}
	return records, nil
}

func parseRecord(data []byte) (r Record, rest []byte, err error) {
	length, n := binary.Uvarint(data[1:])
	if n <= 0 || length < 8 || length > uint64(len(data)-1-n) {
		return r, nil, errors.New("a record is cut short")
	}
	payload, keyLen := data[1+n:][:length], 8
	r.Kind, r.Number = Kind(data[0]), int64(binary.BigEndian.Uint64(payload))
	var valid bool
	switch r.Kind {
	case Time:
		valid = length == 8
	case Digest:
		valid = length == 16
	case Lease:
		valid = true
	case Put, Deletion:
		if keyLen = RevisionLen; r.Kind == Deletion {
			keyLen++
		}
		if len(payload) > keyLen && payload[8] == '_' && (r.Kind == Put || payload[RevisionLen] == 't') {
			_, _, valid = Fields(payload[keyLen:])
		}
	}
	if !valid {
		return r, nil, fmt.Errorf("a record of kind %q cannot be read", r.Kind)
	}
	r.Key, r.Value = payload[:keyLen], payload[keyLen:]
	return r, data[1+n+len(payload):], nil
}
