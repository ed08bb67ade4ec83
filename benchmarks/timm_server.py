"""The serving baseline, float32 timm behind FastAPI: python benchmarks/timm_server.py PORT

It applies a linear layer to timm's embedding without the texture, which is a little less work than
shiftgraph does.
"""

import io
import sys
from typing import Annotated

import torch
import uvicorn
from fastapi import FastAPI, File
from peers import IMAGE_SIZE, create_normalisation, create_timm_network
from PIL import Image
from torchvision import transforms

from shiftgraph.defaults import DEFAULT_ENCODER
from shiftgraph.utils.http_server import LOOPBACK

CLASS_COUNT = 7


def create_app() -> FastAPI:
    encoder = create_timm_network(DEFAULT_ENCODER)
    network = torch.nn.Sequential(encoder, torch.nn.Linear(encoder.num_features, CLASS_COUNT))
    resize = transforms.Resize((IMAGE_SIZE, IMAGE_SIZE), transforms.InterpolationMode.BICUBIC)
    preprocess = transforms.Compose(
        [resize, transforms.ToTensor(), create_normalisation(DEFAULT_ENCODER)]
    )
    app = FastAPI()

    @app.post("/predict")
    def predict(file: Annotated[bytes, File()]) -> list[float]:
        image = preprocess(Image.open(io.BytesIO(file)).convert("RGB"))
        with torch.inference_mode():
            return network(image[None]).softmax(1)[0].tolist()

    @app.get("/health")
    def get_health() -> str:
        return "ok"

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(), host=LOOPBACK, port=int(sys.argv[1]), log_level="warning")
