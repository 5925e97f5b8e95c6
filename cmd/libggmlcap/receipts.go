package main

// #include "bridge.h"
import "C"

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"

	"github.com/ggmlcap/ggmlcap/receipts"
)

var errDiffers = errors.New("a receipt no longer holds")

//export ggmlcap_receipt_record
func ggmlcap_receipt_record(device C.ggmlcap_device, request C.ggmlcap_request, inputs, path *C.const_char) (status C.ggmlcap_status) {
	defer guard(&status)
	destination, question := text(path, "path"), *requestOf(request)
	var named map[string]receipts.Input
	if inputs != nil {
		check(json.Unmarshal([]byte(C.GoString(inputs)), &named, json.RejectUnknownMembers(true)))
	}
	recorder := must(receipts.NewRecorder(deviceOf(device)))
	receipt, err := recorder.Record(context.Background(), question, named)
	check(errors.Join(err, recorder.Close()))
	check(receipt.Save(destination))
	return
}

//export ggmlcap_receipt_replay
func ggmlcap_receipt_replay(path *C.const_char, config *C.const_config, dataDir *C.const_char, planOnly C.bool) (status C.ggmlcap_status) {
	defer guard(&status)
	files := must(receipts.Find(text(path, "path")))
	replayer := must(receipts.NewReplayer(receipts.Options{PlanOnly: bool(planOnly), Device: configOf(config), DataDir: C.GoString(dataDir)}))
	var failed, differing error
	for _, file := range files {
		switch outcome := replayer.Replay(context.Background(), file); outcome.Status {
		case receipts.Failed:
			failed = errors.Join(failed, fmt.Errorf("%s: %w", file, outcome.Err))
		case receipts.Differs:
			differing = errors.Join(differing, fmt.Errorf("%w: %s: %s", errDiffers, file, strings.Join(outcome.Details(), "; ")))
		}
	}
	check(errors.Join(failed, replayer.Close()))
	check(differing)
	return
}
