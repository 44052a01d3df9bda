package objects

import (
	"bytes"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

// Kubernetes' decoders drop the fields that they do not know, without a word. So a value is decoded, encoded again,
// and compared with what was stored.

// losesProtobufFields reports whether the stored message has a field that the known one lacks.
//
// An empty string does not count. Kubernetes writes every field that is no pointer, so a release that has one
// more, or has not yet removed one, writes it into every object.
func losesProtobufFields(stored, known []byte) bool {
	if bytes.Equal(stored, known) {
		return false
	}
	knownFields := protobufFields(known)
	for number, values := range protobufFields(stored) {
		for i, value := range values {
			switch {
			case value.delimited && len(value.bytes) == 0:
			case len(knownFields[number]) == 0:
				return true
			case value.delimited && i < len(knownFields[number]) && losesProtobufFields(value.bytes, knownFields[number][i].bytes):
				return true
			}
		}
	}
	return false
}

// protobufValue has bytes only if it is a string or a message.
type protobufValue struct {
	delimited bool
	bytes     []byte
}

// protobufFields returns nil for bytes that are no message.
func protobufFields(message []byte) map[protowire.Number][]protobufValue {
	fields := map[protowire.Number][]protobufValue{}
	for len(message) > 0 {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		value := protobufValue{delimited: wireType == protowire.BytesType}
		if value.delimited {
			_, _, tagLength := protowire.ConsumeTag(message)
			value.bytes, _ = protowire.ConsumeBytes(message[tagLength:])
		}
		fields[number], message = append(fields[number], value), message[length:]
	}
	return fields
}

// losesFields is the same for JSON, whose encoder leaves out the fields that are empty.
func losesFields(stored, known any) bool {
	switch stored := stored.(type) {
	case nil:
	case map[string]any:
		known, _ := known.(map[string]any)
		for name, value := range stored {
			if losesFields(value, known[name]) {
				return true
			}
		}
	case []any:
		known, _ := known.([]any)
		for i, value := range stored {
			if i >= len(known) || losesFields(value, known[i]) {
				return true
			}
		}
	default:
		return known == nil && !reflect.ValueOf(stored).IsZero()
	}
	return false
}
