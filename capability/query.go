package capability

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"

	"github.com/ggmlcap/ggmlcap/internal/textfile"
	"github.com/ggmlcap/ggmlcap/routing"
)

// MaxRequestBytes bounds one request of a stream, with the white space before it.
const MaxRequestBytes = 1 << 20

const streamBufferBytes = 64 << 10

// RequestError is a request in a stream that could not be read.
type RequestError struct {
	// Request and Line count from 1.
	Request, Line int
	Err           error
}

func (e *RequestError) Error() string {
	return fmt.Sprintf("request %d, line %d: %v", e.Request, e.Line, e.Err)
}

func (e *RequestError) Unwrap() error { return e.Err }

// Query reads JSON requests, separated by any white space, and writes each one's plan as a line of JSON.
// The target may be nil. Answers are delivered before Query waits for more input, and before it returns the
// *RequestError of a request that it cannot read.
func Query(requests io.Reader, answers io.Writer, target *routing.Target) error {
	output := bufio.NewWriterSize(answers, streamBufferBytes)
	input := &requestReader{source: textfile.NewReader(bufio.NewReaderSize(flushFirst{requests, output}, streamBufferBytes))}
	decoder := jsontext.NewDecoder(input)
	// A plan's names are ours, so the encoder need not look for repeats.
	encoder := jsontext.NewEncoder(output, jsontext.AllowDuplicateNames(true))

	var plan Plan
	for count := 1; ; count++ {
		input.requestStart, plan.Request = decoder.InputOffset(), Request{}
		if err := requestForm.read(decoder, &plan.Request); err != nil {
			if flushErr := output.Flush(); flushErr != nil || errors.Is(err, io.EOF) {
				return flushErr
			}
			return &RequestError{count, input.lineOf(err, decoder), err}
		}
		if target == nil {
			plan = Answer(plan.Request)
		} else {
			plan = AnswerFor(plan.Request, target)
		}
		if err := json.MarshalEncode(encoder, &plan); err != nil {
			return err
		}
	}
}

// flushFirst lets a program ask one question at a time over a pipe.
type flushFirst struct {
	source io.Reader
	output *bufio.Writer
}

func (f flushFirst) Read(buffer []byte) (int, error) {
	if err := f.output.Flush(); err != nil {
		return 0, err
	}
	return f.source.Read(buffer)
}

// requestReader counts lines, and ends a request that is too long before the decoder has buffered much of it.
type requestReader struct {
	source               io.Reader
	offset, requestStart int64
	newlines             int
}

func (r *requestReader) Read(buffer []byte) (int, error) {
	if r.offset-r.requestStart > MaxRequestBytes {
		return 0, fmt.Errorf("a request may have at most %d bytes", MaxRequestBytes)
	}
	count, err := r.source.Read(buffer)
	r.offset += int64(count)
	r.newlines += bytes.Count(buffer[:count], []byte{'\n'})
	return count, err
}

func (r *requestReader) lineOf(err error, decoder *jsontext.Decoder) int {
	unread := decoder.UnreadBuffer()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		unread = unread[min(max(syntax.ByteOffset-decoder.InputOffset(), 0), int64(len(unread))):]
	}
	return 1 + r.newlines - bytes.Count(unread, []byte{'\n'})
}
