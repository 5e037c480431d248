"""Reference re-association protocol: loops over (sequence, frame, track) boxes."""


def rank_boxes(boxes, score, gap, stride):
    """{query index: gallery indices in rank order} for the scored queries."""
    rankings = {}
    for query, (sequence, frame, track) in enumerate(boxes):
        gallery = [index for index, box in enumerate(boxes) if box[:2] == (sequence, frame + gap)]
        if frame % stride == 0 and len(gallery) >= 2 and any(boxes[index][2] == track for index in gallery):
            rankings[query] = sorted(gallery, key=lambda index: -score(query, index))
    return rankings
