"""How people say that they have nothing to say, in each language.

A language has two lists: the phrases that are an empty answer by themselves, and those that may
stand beside one without adding anything. Case, accents and punctuation do not count.
"""

EMPTY_PHRASES = {
    "English": (
        """no, nope, nah, none, nothing, nil, null, nan, x, n/a, na, nc, n/c, idk, dk, dunno,
        unsure, unknown, blank, skip, not applicable, does not apply,
        not really, not sure, not much, not at, not that, not right now, don't know, do not know,
        can't say, cannot say, can't think, cannot think, can not think, couldn't say, don't have,
        do not have, haven't any, not to say, rather not, not answered, not specified,
        not to answer""",
        """comment, comments, idea, ideas, clue, opinion, answer, suggestion, suggestions, remark,
        remarks, thoughts, feedback, to add, to say, to report, to share, to mention, to note,
        to comment, to suggest, to make, to be honest, of note, else, more, further, other, extra,
        additional, much, really, special, specific, particular, in particular, major, all, at all,
        at, the moment, this moment, this time, this point, this stage, present, now, right now,
        for now, so far, yet, today, here, currently, comes to mind, come to mind, springs to mind,
        that, i, i'm, i am, i've, i'd, have, got, would, prefer, say, can think, know, of, any,
        anything, there is, there's, honestly, sorry, thanks, thank you, given, provided""",
    ),
    "German": (
        """nein, nö, nee, nichts, nix, kein, keine, keiner, keins, k.A., ka, weiß nicht,
        weiß ich nicht, weiß es nicht, entfällt, nicht zutreffend, nicht wirklich""",
        """angabe, angaben, kommentar, kommentare, ahnung, idee, meinung, anmerkung, anmerkungen,
        bemerkung, bemerkungen, vorschläge, weiter, weitere, weiteren, weiteres, besonderes,
        hinzuzufügen, zu sagen, ich, habe, mir, fällt, ein, dazu, gar, sonst, eigentlich, leider,
        momentan, im moment, aktuell, danke""",
    ),
    "French": (
        """non, rien, aucun, aucune, néant, ras, r.a.s., nsp, sais pas, sans objet, sans avis,
        sans opinion, sans commentaire, sans commentaires, pas de commentaire, pas de commentaires,
        pas de remarque, pas de remarques, pas de suggestion, pas d'avis, pas d'idée,
        pas vraiment""",
        """à dire, à ajouter, à signaler, à déclarer, de plus, de spécial, de particulier, d'autre,
        en particulier, du tout, commentaire, remarque, suggestion, idée, avis, je, ne, n'ai,
        pour le moment, pour l'instant, merci""",
    ),
    "Spanish": (
        """no, nada, ninguno, ninguna, ningún, ns/nc, ns, sin comentario, sin comentarios,
        sin opinión, sin observaciones, sin respuesta, ni idea""",
        """sé, lo sé, sabe, contesta, aplica, tengo, hay, se me ocurre, comentario, comentarios,
        sugerencia, sugerencias, idea, que añadir, que agregar, que decir, que comentar, más,
        en particular, en especial, por ahora, de momento, por el momento, gracias""",
    ),
    "Portuguese": (
        "não, nada, nenhum, nenhuma, sem comentário, sem comentários, sem opinião",
        """sei, tenho, se aplica, comentário, comentários, sugestão, a declarar, a acrescentar,
        a dizer, a comentar, mais, no momento, obrigado, obrigada""",
    ),
    "Italian": (
        "no, niente, nulla, nessuno, nessuna, nessun, non so, non lo so, non saprei, boh",
        """commento, suggerimento, idea, da aggiungere, da dire, da segnalare, in particolare,
        di particolare, altro, non ho, grazie""",
    ),
    "Dutch": (
        "nee, niets, niks, geen, nvt, n.v.t., niet van toepassing, weet niet, weet ik niet",
        "commentaar, opmerking, opmerkingen, idee, mening, toe te voegen, verder, ik, bedankt",
    ),
    "Swedish, Danish and Norwegian": (
        """nej, nei, inget, ingen, inga, intet, ingenting, vet inte, vet ej, ved ikke,
        vet ikke""",
        "kommentar, kommentarer, aning, att tillägga, at tilføje, å tilføye, jag, jeg, tack, takk",
    ),
    "Finnish": ("ei, en tiedä, en osaa sanoa, eos", "mitään, kommentteja, kommentoitavaa, kiitos"),
    "Polish": (
        "nie, nic, brak, bez komentarza, bez uwag",
        "wiem, mam, dotyczy, uwag, zdania, komentarza, do dodania, dziękuję",
    ),
    "Czech and Slovak": (
        "ne, nic, nevím, neviem, žádné, bez komentáře, bez komentára, nemám",
        "připomínky, co dodat, děkuji",
    ),
    "Hungarian": ("nem, nincs, semmi", "tudom, megjegyzés, megjegyzésem, köszönöm"),
    "Romanian": ("nu, nimic, fără comentarii, niciun", "știu, am, comentariu, de adăugat"),
    "Greek": ("όχι, τίποτα, κανένα, ουδέν, δεν ξέρω, δεν γνωρίζω", "σχόλιο, άλλο, ευχαριστώ"),
    "Russian": (
        """нет, нету, ничего, нечего, никаких, не знаю, без комментариев, затрудняюсь, н/д""",
        """комментариев, замечаний, предложений, добавить, сказать, ответить, особенного, я, мне,
        у меня, больше, пока, спасибо""",
    ),
    "Ukrainian": ("ні, немає, нема, нічого, без коментарів", "коментарів, додати, дякую"),
    "Turkish": (
        "yok, yoktur, hayır, hiçbiri, hiçbir şey, hiç, bilmiyorum, yorumsuz",
        "yorum, yorumum, fikrim, önerim, ekleyecek, söyleyecek, bir şey, bir şeyim, teşekkürler",
    ),
    "Arabic": (
        "لا, لاشيء, لايوجد, ليس لدي, بدون تعليق, ما في, مافي",
        "شيء, شي, يوجد, توجد, تعليق, تعليقات, ملاحظات, أعرف, أعلم, أدري, ينطبق, شكرا",
    ),
    "Persian": ("نه, خیر, هیچ, هیچی, ندارم, نمی دانم, نمیدانم, نمیدونم", "نظری, ممنون"),
    "Hebrew": ("לא, אין, כלום, שום דבר", "לי, יודע, יודעת, הערות, תגובה, מה להוסיף, תודה"),
    "Hindi": ("नहीं, नही", "कुछ, कोई, भी, टिप्पणी, पता, मुझे, खास, है, धन्यवाद"),
    "Indonesian and Malay": (
        "tidak, tiada, belum ada, gak, nggak, ga",
        "ada, tahu, tau, komentar, komen, saran, terima kasih",
    ),
    "Vietnamese": ("không, ko", "có, gì, biết, ý kiến, thêm, tôi, cảm ơn"),
    "Thai": (
        "ไม่, ไม่มี, ไม่ทราบ, ไม่รู้, ไม่แน่ใจ, ไม่ระบุ",
        "ความคิดเห็น, ความเห็น, ข้อเสนอแนะ, อะไร, เพิ่มเติม, ยัง, ครับ, ค่ะ, คะ, ขอบคุณ",
    ),
    "Chinese": (
        "无, 無, 没, 沒, 没有, 沒有, 不知道, 不清楚, 不适用, 不適用, 无可奉告, 不予置评",
        """意见, 意見, 建议, 建議, 评论, 評論, 什么, 什麼, 啥, 其他, 特别, 补充, 補充, 想说, 好说,
        要说, 可说, 暂, 暫, 暂时, 暫時, 目前, 我, 的, 了, 谢谢, 謝謝""",
    ),
    "Japanese": (
        """なし, 無し, ナシ, ない, 無い, ありません, ございません, いいえ, 特に, とくに, 別に,
        わからない, 分からない, わかりません, 分かりません, 思いつかない, 思いつきません,
        ノーコメント, 不明""",
        "何も, なにも, コメント, 意見, 要望, 該当, 特記事項, 今のところ, 今, は, です",
    ),
    "Korean": (
        """없음, 없다, 없어요, 없습니다, 아니요, 아니오, 모름, 몰라요, 모르겠음, 모르겠어요,
        모르겠습니다, 의견없음, 해당없음, 노코멘트""",
        "의견, 해당, 사항, 특별히, 딱히, 별로, 잘, 감사합니다",
    ),
}

NOTHING_TO_SAY = (
    r"\b(nothing|none|nil|null|nan|na|nc|blank|skip|nichts|nix|ka|rien|ras|aucune?|nada|ningun[oa]"
    r"|nenhuma?|niente|nulla|nessuno|niets|niks|nvt|nic|brak|inget|intet|ничего|нічого)\b"
    r"|[ck]omm?ent|ком+ент|yorum|ap+l[iy]|answer|angabe|zutreff|\bentf|^keine?\W*$"
    r"|تعليق|कुछ|ไม่มี|コメント|特に|なし|意见|意見|无|無|없"
)
"""A pattern for those empty answers that, unlike "no" and "don't know", answer no question."""
