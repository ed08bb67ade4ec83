"""anomalib's PatchCore with a 1% coreset, for `defects.py`. It runs in anomalib's environment.

Reads [train_paths, test_paths] as JSON, and prints the test images' scores and the CPU seconds.
It calls the PyTorch module directly, which spares PatchCore the trainer's overhead.
"""

import json
import sys
import time

import torch
from PIL import Image
from torchvision.transforms.v2.functional import to_dtype, to_image

BATCH_SIZE = 8
# The default of 0.1 takes ten times as long to select and to search. The paper reports both.
CORESET_RATIO = 0.01


def main() -> None:
    from anomalib.models import Patchcore  # installed only in its own environment

    train_paths, test_paths = json.load(sys.stdin)
    torch.manual_seed(0)
    patchcore = Patchcore(coreset_sampling_ratio=CORESET_RATIO)
    network, transform = patchcore.model, patchcore.pre_processor.transform

    def run_network(paths: list[str]) -> list:
        outputs = []
        for start in range(0, len(paths), BATCH_SIZE):
            images = (Image.open(path).convert("RGB") for path in paths[start : start + BATCH_SIZE])
            tensors = [transform(to_dtype(to_image(image), scale=True)) for image in images]
            outputs.append(network(torch.stack(tensors)))
        return outputs

    start_time = time.process_time()
    with torch.no_grad():
        network.train()
        run_network(train_paths)
        patchcore.fit()
        network.eval()
        scores = torch.cat([output.pred_score for output in run_network(test_paths)])
    print(json.dumps({"scores": scores.tolist(), "seconds": time.process_time() - start_time}))


if __name__ == "__main__":
    main()
