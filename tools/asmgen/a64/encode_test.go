package a64

import "testing"

// The words are from llvm-mc 19. The registers and immediates set each field's lowest and highest bit.
func TestEncodingsOfEachLayout(t *testing.T) {
	for want, got := range map[uint32]Instruction{
		0x4e8197f1: SDOT.Encode(17, 31, 1),
		0x4fbfe020: SDOTElement.Encode(0, 1, 31, 1),
		0x4f911a1f: FMLAElement.Encode(31, 16, 17, 2),
		0x0e217bc1: FCVTL.Encode(1, 30),
		0x0e216bc1: FCVTN.Encode(1, 30),
		0x2f10a7c1: UXTL.Encode(1, 30),
		0x4f3f5462: SHL.Encode(2, 3, 31),
		0x6f3f0462: USHR.Encode(2, 3, 1),
		0x4f200462: SSHR.Encode(2, 3, 32),
	} {
		if got.Word != want {
			t.Errorf("%s is %#08x, not %#08x", got.Text, got.Word, want)
		}
	}
}

func TestAFieldThatDoesNotFitIsRefused(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("lane 4 was encoded")
		}
	}()
	SDOTElement.Encode(0, 0, 0, 4)
}
