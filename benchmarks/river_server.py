"""river's MultinomialNB behind Starlette and uvicorn. Arguments: HISTORY PORT."""

import json
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.pickled import river_model

model, waiting = river_model(), {}


async def predict(request):
    record = await request.json()
    waiting[record["id"]] = record["text"]
    chances = sorted(model.predict_proba_one(record["text"]).items(), key=lambda pair: -pair[1])
    return JSONResponse({"prediction": chances[0][0], "probabilities": dict(chances[:10])})


async def label(request):
    given = await request.json()
    model.learn_one(waiting.pop(given["id"]), given["label"])
    return JSONResponse({"accepted": True})


if __name__ == "__main__":
    with open(sys.argv[1]) as history:
        for event in map(json.loads, history):
            model.learn_one(event["text"], event["label"])
    routes = [Route(f"/{door.__name__}", door, methods=["POST"]) for door in (predict, label)]
    app = Starlette(routes=[*routes, Route("/healthz", lambda _: JSONResponse({}))])
    uvicorn.run(app, port=int(sys.argv[2]), log_level="error", access_log=False)
