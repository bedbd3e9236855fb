"""`train`, run by test_exits.py, with one process failing at a given step."""

import sys
import time

if __name__ == "__main__":
    from sed.cli.main import run_command
    from sed.training.update import Updater

    failing_step, *arguments = sys.argv[1:]
    step = Updater.step

    def faulty(self, micro_batches, number, progress):
        if number == int(failing_step):
            if self.world.rank == self.world.size - 1:
                print("failing", file=sys.stderr, flush=True)
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
            # As in NCCL, which does not notice the loss. The loop defers torchrun's SIGTERM.
            time.sleep(600)
        return step(self, micro_batches, number, progress)

    Updater.step = faulty
    run_command(arguments)
